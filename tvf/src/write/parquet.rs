//! Parquet, with a row group for each part.

mod encodings;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use quayside_types::{Error, Result, error};

use super::{FileFormat, Portable};

type File = SerializedFileWriter<Vec<u8>>;

#[derive(Clone)]
pub(super) struct ParquetLayout {
    pub(super) properties: WriterProperties,
    /// Some old readers lack the delta encoding.
    pub(super) allows_deltas: bool,
}

pub(super) struct Parquet {
    columns: Portable,
    schema: SchemaRef,
    layout: ParquetLayout,
}

fn failure(cause: ParquetError) -> Error {
    error!(Invalid, "cannot write Parquet: {cause}")
}

impl Parquet {
    pub(super) fn new(columns: Portable, layout: &ParquetLayout) -> Result<Self> {
        Ok(Self { schema: columns.schema()?, columns, layout: layout.clone() })
    }

    fn open(&self, properties: WriterProperties) -> Result<(File, ArrowRowGroupWriterFactory)> {
        ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failure)
    }
}

impl FileFormat for Parquet {
    /// With about its size.
    type Part = (Vec<ArrowColumnChunk>, usize);
    type File = File;
    const PART_BYTES: usize = 24 << 20;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<(Self::Part, usize)> {
        let sample = self.columns.convert(&encodings::sample(&batches)?)?;
        let mut writers = self
            .open(encodings::suited_to(&sample, &self.layout)?)?
            .1
            .create_column_writers(0)
            .map_err(failure)?;
        for batch in batches {
            let (batch, mut writers) = (self.columns.convert(&batch)?, writers.iter_mut());
            for (field, values) in self.schema.fields().iter().zip(batch.columns()) {
                for (leaf, writer) in compute_leaves(field, values).map_err(failure)?.iter().zip(&mut writers)
                {
                    writer.write(leaf).map_err(failure)?;
                }
            }
        }
        let bytes = writers.iter().map(|writer| writer.get_estimated_total_bytes()).sum();
        let chunks = writers.into_iter().map(|writer| writer.close());
        Ok(((chunks.collect::<Result<_, _>>().map_err(failure)?, bytes), bytes))
    }

    fn start(&self) -> Result<(File, Vec<u8>)> {
        Ok((self.open(self.layout.properties.clone())?.0, Vec::new()))
    }

    fn append(&self, file: &mut File, (chunks, bytes): Self::Part) -> Result<Vec<u8>> {
        // A buffer that grows is copied each time.
        file.inner_mut().reserve(bytes + bytes / 16);
        let mut group = file.next_row_group().map_err(failure)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(failure)?;
        group.close().map_err(failure)?;
        file.flush()?;
        Ok(std::mem::take(file.inner_mut()))
    }

    fn finish(&self, file: File) -> Result<Vec<u8>> {
        file.into_inner().map_err(failure)
    }
}
