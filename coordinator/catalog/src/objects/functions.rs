//! SQL functions. Their names are apart from those of tables, and one name has a function for each number of parameters.
//!
//! A record holds no id and no path, so it follows its schema through renames and drops, and a clone copies it as it is.

use calve_proto::store::{self as pb, SqlFunction};
use itertools::Itertools;
use prost::Message;

use super::View;
use crate::access::Guard;
use crate::records::{CHILD_ADDED, FUNCTIONS, Reader, child_added_key, functions_prefix};
use crate::{ADMIN, Catalog, CreateMode, ErrorKind, Ident, ObjectPath, Principal, Privileges, Result, SchemaPath};

/// For all functions of one name. The store's records must stay small.
const MOST_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, thiserror::Error)]
pub enum FunctionError {
    #[error("function {0} does not exist")]
    NotFound(String),
    #[error("function {0} already exists")]
    AlreadyExists(String),
    #[error("function {0} has as many parameters, and functions of one name must differ in that number; drop it first")]
    SameCount(String),
    #[error("there are several functions {0}; give the types of the parameters")]
    Several(String),
    #[error("the functions named {0} may have {MOST_BYTES} bytes together")]
    TooLarge(String),
}

impl FunctionError {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::NotFound(_) => ErrorKind::NotFound,
            Self::AlreadyExists(_) | Self::SameCount(_) => ErrorKind::AlreadyExists,
            Self::Several(_) | Self::TooLarge(_) => ErrorKind::Invalid,
        }
    }
}

fn types_of(function: &SqlFunction) -> Vec<String> {
    function.parameters.iter().map(|parameter| parameter.r#type.clone()).collect()
}

fn shown(schema: &SchemaPath, name: &Ident, types: Option<&[String]>) -> String {
    format!("{schema}.{name}{}", types.map(|types| format!("({})", types.join(", "))).unwrap_or_default())
}

/// The functions whose names are the same in lower case.
struct Group {
    schema_id: String,
    key: String,
    record: pb::FunctionGroup,
    /// The stored spelling of the name that was asked for.
    name: String,
}

impl Group {
    async fn read(reader: &Reader, schema: &SchemaPath, name: &Ident) -> Result<Self> {
        name.check_length()?;
        let schema_id = reader.id(&ObjectPath::Schema(schema.clone())).await?;
        let key = functions_prefix(&schema_id) + &name.value.to_lowercase();
        let record = reader.get(&FUNCTIONS, &key).await?.unwrap_or_default();
        let names = record.functions.iter().map(|function| function.name.clone()).unique().collect_vec();
        let name = name.pick(&names, String::as_str)?.cloned().unwrap_or_else(|| name.stored());
        Ok(Self { schema_id, key, record, name })
    }

    /// Takes out the one function of the name, or the one with these types.
    fn take(&mut self, schema: &SchemaPath, types: Option<&[String]>) -> Result<SqlFunction> {
        let fits = |function: &SqlFunction| {
            function.name == self.name && types.is_none_or(|types| types == types_of(function))
        };
        let shown = shown(schema, &Ident::exact(&self.name), types);
        match *self.record.functions.iter().positions(fits).collect_vec() {
            [] => Err(FunctionError::NotFound(shown).into()),
            [only] => Ok(self.record.functions.remove(only)),
            _ => Err(FunctionError::Several(shown).into()),
        }
    }
}

fn owner_id(function: &SqlFunction) -> &str {
    if function.owner_id.is_empty() { ADMIN } else { &function.owner_id }
}

async fn require_owner(guard: &Guard, schema: &SchemaPath, function: &SqlFunction) -> Result<()> {
    if guard.acts_as(owner_id(function)) {
        return Ok(());
    }
    guard.find(&guard.names, &ObjectPath::Schema(schema.clone()), Privileges::ADMIN).await.map(drop)
}

impl Catalog {
    /// Says whether it changed anything. The function's name, owner and time are set here.
    pub async fn create_function(
        &self,
        principal: &Principal,
        schema: &SchemaPath,
        name: &Ident,
        function: &SqlFunction,
        mode: CreateMode,
    ) -> Result<bool> {
        self.edit(principal, |mut edit| async move {
            let (guard, needed) = (self.guard(principal, &edit.before).await?, Privileges::CREATE_FUNCTION);
            guard.find(&edit.before, &ObjectPath::Schema(schema.clone()), needed | Privileges::USAGE).await?;
            let Group { schema_id, key, mut record, name: stored } = Group::read(&edit.before, schema, name).await?;
            let is_rival =
                |other: &SqlFunction| other.name == stored && other.parameters.len() == function.parameters.len();
            if let Some(at) = record.functions.iter().position(is_rival) {
                let rival = record.functions.remove(at);
                let types = types_of(&rival);
                let shown = shown(schema, name, Some(&types));
                match mode {
                    // In Snowflake both would stay, so neither replacing nor keeping the old one is what was meant.
                    _ if types != types_of(function) => return Err(FunctionError::SameCount(shown).into()),
                    CreateMode::Create => return Err(FunctionError::AlreadyExists(shown).into()),
                    CreateMode::IfNotExists => return Ok((edit, false)),
                    CreateMode::OrReplace => require_owner(&guard, schema, &rival).await?,
                }
            }
            let (pb::Grantee { id: owner_id, name: owner, .. }, created_ms) = (guard.rights.as_owner(), self.now_ms());
            record.functions.push(SqlFunction { name: stored, owner, owner_id, created_ms, ..function.clone() });
            record.functions.sort_by_key(|function| function.parameters.len());
            if record.encoded_len() > MOST_BYTES {
                return Err(FunctionError::TooLarge(shown(schema, name, None)).into());
            }
            edit.put(&FUNCTIONS, key, &record);
            edit.put(&CHILD_ADDED, child_added_key(&schema_id), &pb::ChildAdded {});
            Ok((edit, true))
        })
        .await
    }

    /// Says whether it changed anything. A function cannot be undropped.
    pub async fn drop_function(
        &self,
        principal: &Principal,
        schema: &SchemaPath,
        name: &Ident,
        types: Option<&[String]>,
        if_exists: bool,
    ) -> Result<bool> {
        let dropped = self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            guard.find(&edit.before, &ObjectPath::Schema(schema.clone()), Privileges::USAGE).await?;
            let mut group = Group::read(&edit.before, schema, name).await?;
            require_owner(&guard, schema, &group.take(schema, types)?).await?;
            match group.record.functions.is_empty() {
                true => edit.delete(group.key),
                false => edit.put(&FUNCTIONS, group.key, &group.record),
            }
            Ok((edit, true))
        });
        match dropped.await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => Ok(false),
            other => other,
        }
    }
}

impl View {
    /// A function runs with its caller's rights. In a view or a policy those are the owner's, which nobody else
    /// may get by replacing a function that it calls.
    pub fn may_lend_rights_to(&self, function: &SqlFunction) -> bool {
        !self.is_an_owners() || [ADMIN, self.guard().rights.holder_id()].contains(&owner_id(function))
    }

    /// All of a schema's, in the order of their lower-case names.
    pub async fn functions(&self, schema: &SchemaPath) -> Result<Vec<SqlFunction>> {
        let Some(reader) = self.reader_in(schema).await? else { return Ok(Vec::new()) };
        let entries =
            reader.list(&functions_prefix(&reader.id(&ObjectPath::Schema(schema.clone())).await?), None).await?;
        entries.iter().map(|entry| Ok(FUNCTIONS.decode(entry)?.functions)).flatten_ok().collect()
    }

    pub async fn functions_named(&self, schema: &SchemaPath, name: &Ident) -> Result<Vec<SqlFunction>> {
        let Some(reader) = self.reader_in(schema).await? else { return Ok(Vec::new()) };
        let Group { record, name, .. } = Group::read(reader, schema, name).await?;
        Ok(record.functions.into_iter().filter(|function| function.name == name).collect())
    }

    /// The one function of this name, or the one with these types.
    pub async fn function(&self, schema: &SchemaPath, name: &Ident, types: Option<&[String]>) -> Result<SqlFunction> {
        let reader =
            self.reader_in(schema).await?.ok_or_else(|| FunctionError::NotFound(shown(schema, name, types)))?;
        Group::read(reader, schema, name).await?.take(schema, types)
    }
}
