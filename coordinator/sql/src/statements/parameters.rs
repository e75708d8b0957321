//! `SHOW PARAMETERS`.

use arrow::array::RecordBatch;
use calve_catalog::parameters::{self, Level};
use calve_catalog::{Ident, ObjectPath, Privileges, View};

use super::listing::Listing;
use crate::parse::{Holder, Scope};
use crate::session::SETTINGS;
use crate::{Result, Session};

struct Row {
    key: String,
    value: String,
    default: &'static str,
    /// Where the value is set; empty for a default.
    level: String,
    description: &'static str,
    type_name: &'static str,
}

pub(super) async fn show(
    view: &View,
    session: &Session,
    holder: &Holder,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let mut rows = match holder {
        Holder::Session => of_session(session),
        Holder::Table(name) => {
            let table = view.table_for(&session.table(name)?, Privileges::ANY).await?;
            at(Level::Table, |parameter| table.inherited.for_table(parameter, &table.metadata))
        }
        Holder::Container(scope) => {
            let path = match scope {
                Scope::Account => None,
                Scope::Database(None) => Some(ObjectPath::Database(Ident::exact(&session.database))),
                Scope::Database(Some(name)) => Some(ObjectPath::Database(session.database(name)?)),
                Scope::Schema(None) => Some(ObjectPath::Schema(session.current_schema())),
                Scope::Schema(Some(name)) => Some(ObjectPath::Schema(session.schema(name)?)),
            };
            let inherited = view.parameters(path.as_ref()).await?;
            at(path.map_or(Level::Account, |path| path.kind().into()), |parameter| inherited.get(parameter))
        }
    };
    rows.retain(|row| wanted(&row.key));
    Listing::of(&rows)
        .text("key", |row| &row.key)
        .text("value", |row| &row.value)
        .text("default", |row| row.default)
        .text("level", |row| &row.level)
        .text("description", |row| row.description)
        .text("type", |row| row.type_name)
        .finish()
}

fn of_session(session: &Session) -> Vec<Row> {
    let rows = SETTINGS.iter().map(|setting| Row {
        key: setting.name.to_uppercase(),
        value: session.get(setting).to_owned(),
        default: setting.default,
        level: if session.settings.contains_key(setting.name) { "SESSION" } else { "" }.to_owned(),
        description: setting.description,
        type_name: "STRING",
    });
    rows.collect()
}

fn at(level: Level, in_force: impl Fn(&parameters::Parameter) -> (String, Option<Level>)) -> Vec<Row> {
    let rows = parameters::ALL.into_iter().filter(|parameter| parameter.levels.contains(&level)).map(|parameter| {
        let (value, set_at) = in_force(parameter);
        Row {
            key: parameter.name.to_owned(),
            value,
            default: parameter.default,
            level: set_at.map(|level| level.to_string().to_uppercase()).unwrap_or_default(),
            description: parameter.description,
            type_name: parameter.type_name(),
        }
    });
    rows.collect()
}
