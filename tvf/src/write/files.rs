//! The files of one export, from drafts to their names. The success file comes last.

use std::sync::Arc;

use quayside_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

use super::{Exported, WriteOptions};
use crate::Target;
use crate::source::Draft;

/// A whole draft, on its way to the process that will publish it.
#[derive(Serialize, Deserialize)]
pub(super) struct HandedDraft {
    name: String,
    token: String,
    bytes: u64,
}

/// Dropping it takes back every file that it has made, unless all have been published.
pub(super) struct Files {
    target: Arc<Target>,
    /// Keeps its names apart from those of any other export.
    pub(super) id: String,
    suffix: String,
    success_file: Option<String>,
    /// The paths that `delete_existing_files` is for. They stay until their successors are whole.
    outdated: Vec<String>,
    /// Each with its name and size.
    drafts: Vec<(String, Box<dyn Draft>, u64)>,
    published: usize,
}

impl Files {
    pub(super) async fn new(target: Arc<Target>, options: &WriteOptions) -> Result<Self> {
        let mut outdated = if options.deletes_existing { target.neighbours().await? } else { Vec::new() };
        if let Some(name) = &options.success_file {
            // It must not vouch for files that are gone.
            outdated.sort_by_key(|path| *path != target.path_of(name));
            if !options.deletes_existing && target.has(name).await? {
                bail!(Invalid, "{target}{name} exists already: remove it, or set delete_existing_files");
            }
        }
        let id = format!("{:016x}-{:016x}", rand::random::<u64>(), rand::random::<u64>());
        let mut files = Self::of_share(target, options, id);
        files.success_file.clone_from(&options.success_file);
        files.outdated = outdated;
        Ok(files)
    }

    /// Files that another process will publish.
    pub(super) fn of_share(target: Arc<Target>, options: &WriteOptions, id: String) -> Self {
        Self {
            target,
            id,
            suffix: options.suffix.clone(),
            success_file: None,
            outdated: Vec::new(),
            drafts: Vec::new(),
            published: 0,
        }
    }

    /// From here on, taking the drafts back is up to the process that adopts them.
    pub(super) fn hand_over(mut self) -> Result<Vec<HandedDraft>> {
        let mut handed = Vec::new();
        for (name, draft, bytes) in &self.drafts {
            handed.push(HandedDraft { name: name.clone(), token: draft.token()?, bytes: *bytes });
        }
        self.drafts.clear();
        Ok(handed)
    }

    pub(super) async fn adopt(&mut self, HandedDraft { name, token, bytes }: HandedDraft) -> Result<()> {
        let draft = self.target.adopt(&name, &token).await?;
        self.drafts.push((name, draft, bytes));
        Ok(())
    }

    async fn add(&mut self, name: String) -> Result<()> {
        let draft = self.target.draft(&name).await?;
        self.drafts.push((name, draft, 0));
        Ok(())
    }

    pub(super) async fn start(&mut self, opening: Vec<u8>) -> Result<()> {
        self.add(format!("{}_{}{}", self.id, self.drafts.len(), self.suffix)).await?;
        self.append(opening).await
    }

    fn last(&mut self) -> Result<&mut (String, Box<dyn Draft>, u64)> {
        self.drafts.last_mut().ok_or_else(|| error!(Internal, "no file is open"))
    }

    pub(super) async fn append(&mut self, bytes: Vec<u8>) -> Result<()> {
        let (_, draft, size) = self.last()?;
        *size += bytes.len() as u64;
        if bytes.is_empty() { Ok(()) } else { draft.append(bytes.into()).await }
    }

    pub(super) async fn close(&mut self, ending: Vec<u8>) -> Result<()> {
        self.append(ending).await?;
        self.last()?.1.close().await
    }

    pub(super) fn bytes_of_last(&self) -> u64 {
        self.drafts.last().map_or(0, |(.., size)| *size)
    }

    pub(super) fn summary(&self) -> Exported {
        Exported {
            files: self.drafts.len() as u64,
            rows: 0,
            bytes: self.drafts.iter().map(|(.., size)| size).sum(),
            url: format!("{}{}_*", self.target, self.id),
        }
    }

    pub(super) async fn publish(mut self) -> Result<()> {
        if let Some(name) = self.success_file.take() {
            self.add(name).await?;
            self.close(Vec::new()).await?;
        }
        for path in std::mem::take(&mut self.outdated) {
            self.target.remove(&path).await?;
        }
        for (_, draft, _) in &mut self.drafts {
            draft.publish().await?;
            self.published += 1;
        }
        self.drafts.clear();
        Ok(())
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let (target, drafts, published) =
            (Arc::clone(&self.target), std::mem::take(&mut self.drafts), self.published);
        let take_back = async move {
            for (index, (name, mut draft, _)) in drafts.into_iter().enumerate() {
                let path = target.path_of(&name);
                let outcome =
                    if index < published { target.remove(&path).await } else { draft.discard().await };
                if let Err(error) = outcome {
                    tracing::warn!("cannot take back {target}{name} of an export that failed: {error}");
                }
            }
        };
        _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(take_back));
    }
}
