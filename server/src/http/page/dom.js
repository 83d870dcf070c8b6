// Making nodes, and changing the page to match them. A string only ever becomes a text node or an attribute's value.
//
// A view builds all its nodes anew from each answer, and `patch` copies the differences into the page. The nodes that
// the reader sees stay the same objects, and so keep their focus, selection and scroll position. Siblings are paired
// by `data-key`, or else by tag and order. Listeners are not copied, so patched content acts through links.

export const $ = (selector) => document.querySelector(selector);

const SVG_TAGS = new Set(["svg", "polygon", "polyline"]);

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** Attributes and children that are null, undefined or false are left out. */
export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => isPresent(child) && child !== ""));
  return node;
}

export function patch(place, ...children) {
  patchChildren(place, element("div", {}, children));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function isInUse(node) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  return node.contains(document.activeElement) || (!isCollapsed && (node.contains(anchorNode) || node.contains(focusNode)));
}

function patchChildren(parent, model) {
  const unpaired = Map.groupBy(parent.childNodes, identity);
  const pairs = Array.from(model.childNodes, (wanted) => [unpaired.get(identity(wanted))?.shift(), wanted]);

  // A row that has left its list stays, dimmed, for as long as the reader is using it.
  const kept = new Set();
  for (const node of [...unpaired.values()].flat()) {
    if (node.nodeName === "TR" && isInUse(node)) {
      node.classList.add("gone");
      kept.add(node);
    } else {
      node.remove();
    }
  }

  let next = parent.firstChild;
  for (const [node, wanted] of pairs) {
    while (kept.has(next)) next = next.nextSibling;
    // Moving a node takes its focus away, so the others move around one that is in use.
    if (node && (node === next || isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node ?? wanted, next);
    if (node) patchNode(node, wanted);
  }
}

/** Replaces only the characters that differ, which keeps a selection of the others. */
function patchText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  if (old !== text) node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

function patchNode(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) return patchText(node, wanted.data);
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}
