//! Reading tensors from safetensors files a few rows at a time, so that a whole model is never held at full precision.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::{fs::File, ops::Range};

use half::f16;
use keelwork_core::Result;
use parking_lot::Mutex;
use safetensors::tensor::{Dtype, Metadata};

use crate::fault::{damaged, unsupported};
use crate::folder;

pub(super) struct Weights {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: Mutex<File>,
    header: Metadata,
    /// Where the data begins.
    start: u64,
}

/// One tensor in a file. A vector counts as one row.
pub(super) struct StoredTensor<'a> {
    shard: &'a Shard,
    start: u64,
    precision: Precision,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl Weights {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let open = |name: String| {
            let path = folder.join(name);
            Shard::open(&path).map_err(|cause| damaged(&path, cause))
        };
        let shards = folder::weight_files(folder)?.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { folder: folder.to_owned(), shards })
    }

    /// The tensor `name`, which must have `shape`.
    pub(super) fn get(&self, name: &str, shape: &[usize]) -> Result<StoredTensor<'_>> {
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.header.info(name)?)));
        let (shard, info) = found.ok_or_else(|| damaged(&self.folder, format!("its weights lack `{name}`")))?;
        if info.shape != shape {
            let cause = format!("`{name}` has the shape {:?}, where config.json implies {shape:?}", info.shape);
            return Err(damaged(&shard.path, cause));
        }
        let precision = match info.dtype {
            Dtype::BF16 => Precision::Bf16,
            Dtype::F16 => Precision::F16,
            Dtype::F32 => Precision::F32,
            other => return Err(unsupported(format!("`{name}` is stored as {other:?}, not as BF16, F16 or F32"))),
        };
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let start = shard.start + info.data_offsets.0 as u64;
        Ok(StoredTensor { shard, start, precision, rows: outer.iter().product(), columns })
    }
}

impl Shard {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > folder::MAX_TEXT_BYTES {
            return Err(io::Error::other("it is not a safetensors file, though it may be a Git LFS pointer to one"));
        }
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header)?;
        let header: Metadata = serde_json::from_slice(&header)?;
        let start = 8 + length;
        match start.saturating_add(header.data_len() as u64) {
            whole if whole == size => Ok(Self { path: path.to_owned(), file: Mutex::new(file), header, start }),
            whole => Err(io::Error::other(format!("it has {size} bytes, and its header says {whole}"))),
        }
    }
}

impl StoredTensor<'_> {
    fn bytes(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let row = self.columns * self.precision.bytes();
        let mut bytes = vec![0; rows.len() * row];
        let mut file = self.shard.file.lock();
        let read = file.seek(SeekFrom::Start(self.start + (rows.start * row) as u64));
        read.and_then(|_| file.read_exact(&mut bytes)).map_err(|cause| damaged(&self.shard.path, cause))?;
        Ok(bytes)
    }

    pub(super) fn values(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        Ok(self.precision.decode(&self.bytes(rows)?))
    }

    pub(super) fn table(&self) -> Result<Table> {
        Ok(Table { bytes: self.bytes(0..self.rows)?, precision: self.precision, columns: self.columns })
    }
}

/// A whole matrix, at the precision that it is stored in.
pub(super) struct Table {
    bytes: Vec<u8>,
    precision: Precision,
    columns: usize,
}

impl Table {
    pub(super) fn row(&self, place: usize) -> Option<Vec<f32>> {
        let row = self.bytes.chunks(self.columns * self.precision.bytes()).nth(place)?;
        Some(self.precision.decode(row))
    }
}

#[derive(Clone, Copy)]
enum Precision {
    Bf16,
    F16,
    F32,
}

impl Precision {
    fn bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let halves = bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair));
        match self {
            Self::Bf16 => halves.map(|bits| f32::from_bits(u32::from(bits) << 16)).collect(),
            Self::F16 => halves.map(|bits| f16::from_bits(bits).to_f32_const()).collect(),
            Self::F32 => bytes.as_chunks().0.iter().map(|four| f32::from_le_bytes(*four)).collect(),
        }
    }
}
