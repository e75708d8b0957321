//! The JSON form of a transform with its columns, which partition fields and sort fields share.

use serde::{Deserialize, Serialize};

use crate::Transform;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Sources {
    #[serde(skip_serializing_if = "Option::is_none")]
    source_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_ids: Option<Vec<i32>>,
    transform: Transform,
}

impl Sources {
    pub(super) fn new(source_id: i32, transform: Transform) -> Self {
        match &transform {
            Transform::Composite { source_ids, .. } => {
                Self { source_id: None, source_ids: Some(source_ids.clone()), transform }
            }
            _ => Self { source_id: Some(source_id), source_ids: None, transform },
        }
    }

    /// The first column, and the transform. Of several columns even `bucket` is not the function that we know.
    pub(super) fn resolve(self) -> Result<(i32, Transform), &'static str> {
        match (self.source_ids.as_deref().unwrap_or_default(), self.source_id) {
            (ids @ [first, _, ..], _) => {
                Ok((*first, Transform::Composite { name: self.transform.to_string(), source_ids: ids.into() }))
            }
            (&[id], _) | ([], Some(id)) => Ok((id, self.transform)),
            ([], None) => Err("missing field `source-id`"),
        }
    }
}
