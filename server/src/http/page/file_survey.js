// What a file's name and bytes tell about how to load it.

const FORMATS = new Map([
  ...["csv", "tsv", "tab", "txt"].map((suffix) => [suffix, "csv_with_names"]),
  ...["json", "jsonl", "ndjson"].map((suffix) => [suffix, "json"]),
  ...["arrow", "arrows", "feather"].map((suffix) => [suffix, "arrow"]),
  ...["parquet", "orc", "avro"].map((suffix) => [suffix, suffix]),
]);
const CODECS = new Map([
  ...["gz", "deflate", "zlib", "bz2", "lz4", "lzo", "zstd"].map((suffix) => [suffix, suffix]),
  ["zst", "zstd"],
  ["snappy", "snappy_block"],
]);
const OPENING_BYTES = 1 << 16;
const PIECE_BYTES = 4 << 20;

/** The first text of the file, or none if the browser cannot decompress it. */
async function opening(file, codec) {
  const head = file.slice(0, OPENING_BYTES);
  if (!codec) return head.text();
  if (codec !== "gz") return "";
  const reader = head.stream().pipeThrough(new DecompressionStream("gzip")).pipeThrough(new TextDecoderStream()).getReader();
  return reader.read().then(({ value }) => value ?? "", () => "");
}

/** Guesses, which the user may change and the preview puts to the test. */
export async function survey(file) {
  const parts = file.name.toLowerCase().split(".");
  const codec = CODECS.get(parts.at(-1));
  const suffix = parts.at(codec ? -2 : -1);
  const text = (await opening(file, codec)).trimStart();
  const [firstLine] = text.split("\n", 1);
  const fields = (separator) => firstLine.replace(/"[^"]*"/g, "").split(separator).length;
  const likeliest = [",", "\t", ";", "|"].reduce((best, other) => (fields(other) > fields(best) ? other : best));
  const separator = ["tsv", "tab"].includes(suffix) ? "\t" : likeliest;
  return {
    stem: parts[0],
    codec,
    format: FORMATS.get(suffix) ?? "",
    separator: separator.replace("\t", "\\t"),
    isArray: text.startsWith("["),
    isByLine: text.startsWith("{") && firstLine.trimEnd().endsWith("}"),
  };
}

/**
 * 128 bits that tell one file's content from another's. `crypto.subtle` would need the whole file in memory, and is
 * missing on a page without TLS. This hash is no defence against a forger, who could only get their own load refused.
 */
export async function fingerprint(blob, signal) {
  const lanes = Uint32Array.of(0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344);
  // Each step can be undone, so two inputs that differ in one word never meet.
  const absorb = (word) => {
    let carry = word;
    for (let lane = 0; lane < 4; lane++) {
      carry = Math.imul(lanes[lane] ^ carry, 0x85ebca6b);
      carry = Math.imul(carry ^ (carry >>> 15), 0xc2b2ae35);
      carry ^= carry >>> 13;
      lanes[lane] = carry;
    }
    lanes[0] += carry;
  };
  for (let start = 0; start < blob.size; start += PIECE_BYTES) {
    signal.throwIfAborted();
    const bytes = new Uint8Array(await blob.slice(start, start + PIECE_BYTES).arrayBuffer());
    const words = new Uint32Array(Math.ceil(bytes.length / 4));
    new Uint8Array(words.buffer).set(bytes);
    for (let at = 0; at < words.length; at++) absorb(words[at]);
  }
  // The length tells padding from zeros of the file's own.
  absorb(blob.size);
  absorb(blob.size / 2 ** 32);
  return Array.from(lanes, (lane) => lane.toString(16).padStart(8, "0")).join("");
}
