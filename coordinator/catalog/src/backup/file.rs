//! Writes and reads the file that `backup.proto` describes.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use calve_proto::store::backup_part::Kind;
use calve_proto::store::{BackupEntry, BackupHeader, BackupPart, CatalogRoot};
use calve_store::MAX_TXN_BYTES;
use prost::Message;
use tempfile::NamedTempFile;

use super::BackupError;

const MAGIC: &[u8] = b"calve backup\n";
const VERSION: u32 = 1;

type Result<T> = std::result::Result<T, BackupError>;

/// The file gets its name only when it is whole and durable. Only its owner can read it, since it has password hashes.
pub(super) struct BackupWriter {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
    hash: blake3::Hasher,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path, cause: impl Display) -> BackupError {
    BackupError::Unwritable { path: path.display().to_string(), cause: cause.to_string() }
}

impl BackupWriter {
    pub(super) fn create(path: &Path, root: &CatalogRoot, created_ms: i64) -> Result<Self> {
        let file = NamedTempFile::new_in(folder_of(path)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => unwritable(path, "its folder does not exist"),
            other => unwritable(path, other),
        })?;
        let mut writer = Self { path: path.to_owned(), file: BufWriter::new(file), hash: blake3::Hasher::new() };
        let CatalogRoot { catalog_id, epoch, warehouse, .. } = root.clone();
        writer.write(MAGIC)?;
        writer.part(Kind::Header(BackupHeader { version: VERSION, created_ms, catalog_id, epoch, warehouse }))?;
        Ok(writer)
    }

    pub(super) fn add(&mut self, entry: BackupEntry) -> Result<()> {
        self.part(Kind::Entry(entry))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.part(Kind::End(self.hash.finalize().as_bytes().into()))?;
        let Self { path, file, .. } = self;
        let finish = || {
            let file = file.into_inner()?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            File::open(folder_of(&path))?.sync_all()
        };
        finish().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => unwritable(&path, "it exists, and a backup overwrites nothing"),
            _ => unwritable(&path, error),
        })
    }

    fn part(&mut self, kind: Kind) -> Result<()> {
        let bytes = BackupPart { kind: Some(kind) }.encode_to_vec();
        self.write(&(bytes.len() as u32).to_le_bytes())?;
        self.write(&bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.file.write_all(bytes).map_err(|error| unwritable(&self.path, error))
    }
}

pub(super) struct BackupReader {
    pub(super) header: BackupHeader,
    path: PathBuf,
    file: BufReader<File>,
    hash: blake3::Hasher,
}

fn unreadable(path: &Path, cause: impl Display) -> BackupError {
    BackupError::Unreadable { path: path.display().to_string(), cause: cause.to_string() }
}

impl BackupReader {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = BufReader::new(File::open(path).map_err(|error| unreadable(path, error))?);
        let (header, hash) = (BackupHeader::default(), blake3::Hasher::new());
        let mut reader = Self { header, path: path.to_owned(), file, hash };
        if reader.read(MAGIC.len()).ok().as_deref() != Some(MAGIC) {
            return Err(unreadable(path, "it is not a file that `calve backup` wrote"));
        }
        match reader.part()? {
            Kind::Header(header) if header.version <= VERSION => Ok(Self { header, ..reader }),
            Kind::Header(BackupHeader { version, .. }) => Err(unreadable(
                path,
                format!("it has version {version}, and this Calve reads {VERSION}; upgrade Calve"),
            )),
            _ => Err(reader.damaged()),
        }
    }

    /// Nothing is known to be sound until this has given `None`.
    pub(super) fn next(&mut self) -> Result<Option<BackupEntry>> {
        let so_far = self.hash.finalize();
        match self.part()? {
            Kind::Entry(entry) => Ok(Some(entry)),
            Kind::End(hash) if hash == so_far.as_bytes() && self.read(1).is_err() => Ok(None),
            _ => Err(self.damaged()),
        }
    }

    fn part(&mut self) -> Result<Kind> {
        let length = self.read(4)?.try_into().map_or(usize::MAX, |bytes| u32::from_le_bytes(bytes) as usize);
        if length > 2 * MAX_TXN_BYTES {
            return Err(self.damaged());
        }
        BackupPart::decode(&self.read(length)?[..]).ok().and_then(|part| part.kind).ok_or_else(|| self.damaged())
    }

    fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes).map_err(|error: io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => unreadable(&self.path, "it is cut short"),
            _ => unreadable(&self.path, error),
        })?;
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn damaged(&self) -> BackupError {
        unreadable(&self.path, "it is damaged")
    }
}
