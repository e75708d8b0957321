//! A client of AWS Glue's own API. Glue keeps only a pointer for each table, and Calve writes the metadata files.

mod table;

use std::sync::Arc;

use async_trait::async_trait;
use calve_iceberg::{Properties, TableMetadata};
use calve_proto::store::Integration;
use calve_storage::Storage;
use http::Method;
use serde_json::{Value, json};
use url::Url;

use crate::http::{Http, Reply, Request, Signer, pages};
use crate::{COMMENT, Fault, Loaded, RemoteCatalog, Result, Step, TableName, parse_metadata};

/// The most that Glue gives.
const PAGE_SIZE: usize = 100;

pub(crate) struct Glue {
    http: Http,
    url: Url,
    catalog_id: String,
    storage: Storage,
}

/// The name of the exception in a reply, which is in a header or in the body, and may have more around it.
fn exception(reply: &Reply) -> (String, String) {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let header = reply.headers.get("x-amzn-errortype").and_then(|it| it.to_str().ok());
    let name = header.or(body["__type"].as_str()).unwrap_or_default().split(':').next().unwrap_or_default();
    let message = body["Message"].as_str().or(body["message"].as_str()).unwrap_or_default();
    (name.rsplit('#').next().unwrap_or_default().to_owned(), message.to_owned())
}

fn is_throttled(reply: &Reply) -> bool {
    reply.status == 429 || (reply.status == 400 && exception(reply).0 == "ThrottlingException")
}

impl Glue {
    pub(crate) fn new(name: &str, integration: &Integration, storage: &Storage) -> Result<Self> {
        let keys = integration.keys.clone().unwrap_or_default();
        let mut http = Http::new(name, &keys, storage)?;
        let region = if integration.region.is_empty() { storage.options().region() } else { &integration.region };
        let endpoint =
            Some(integration.uri.as_str()).filter(|uri| !uri.is_empty()).or(storage.options().glue_endpoint());
        let credentials =
            storage.aws_signer(&keys, endpoint, region).map_err(|reason| http.error(Fault::Denied, reason))?;
        http.signer = Some(Signer { credentials, service: "glue".to_owned(), region: region.to_owned() });
        let url = endpoint.map_or_else(|| format!("https://glue.{region}.amazonaws.com"), str::to_owned).parse();
        let url = url.map_err(|error| http.error(Fault::Refused, error))?;
        Ok(Self { http, url, catalog_id: integration.catalog_name.clone(), storage: storage.clone() })
    }

    async fn call(&self, action: &str, mut input: Value) -> Result<Value> {
        if !self.catalog_id.is_empty() {
            input["CatalogId"] = self.catalog_id.as_str().into();
        }
        let headers = vec![
            ("content-type", "application/x-amz-json-1.1".to_owned()),
            ("x-amz-target", format!("AWSGlue.{action}")),
        ];
        let (url, body, is_repeatable) = (self.url.clone(), input.to_string().into(), action.starts_with("Get"));
        let request = Request { method: Method::POST, url, headers, body, is_repeatable };
        let reply = self.http.send(&request, is_throttled).await?;
        if reply.status.is_success() {
            return if is_repeatable { self.http.json(&request, &reply) } else { Ok(Value::Null) };
        }
        let (name, message) = exception(&reply);
        let reason = format!("{action} answered {} {name} {message}", reply.status.as_u16()).trim_end().to_owned();
        let fault = match (name.as_str(), reply.status.as_u16()) {
            ("EntityNotFoundException", _) => Fault::NotFound,
            ("AlreadyExistsException", _) => Fault::AlreadyExists,
            ("ConcurrentModificationException", _) => Fault::Conflict,
            ("AccessDeniedException" | "UnrecognizedClientException" | "InvalidSignatureException", _) => Fault::Denied,
            ("ExpiredTokenException", _) | (_, 401 | 403) => Fault::Denied,
            ("ThrottlingException" | "ResourceNotReadyException", _) | (_, 404 | 429) => Fault::Unavailable,
            ("OperationTimeoutException" | "InternalServiceException", _) | (_, 408 | 500..) => {
                return Err(self.http.outage(&request, reason));
            }
            _ => Fault::Refused,
        };
        Err(self.http.error(fault, reason))
    }

    async fn list(&self, action: &str, input: &Value, key: &str) -> Result<Vec<Value>> {
        let page = |token: Option<String>| async move {
            let mut input = input.clone();
            input["MaxResults"] = PAGE_SIZE.into();
            if let Some(token) = token {
                input["NextToken"] = token.into();
            }
            let page = self.call(action, input).await?;
            Ok((page[key].as_array().cloned().unwrap_or_default(), page["NextToken"].as_str().map(str::to_owned)))
        };
        pages(&self.http, page).await
    }

    fn database<'a>(&self, namespace: &'a [String]) -> Result<&'a str> {
        match namespace {
            [only] => Ok(only),
            _ => Err(self.http.error(Fault::Unsupported, "Glue has no nested namespaces")),
        }
    }

    /// Glue would fold it to lower case, and so give the object another name than was asked for.
    fn new_name<'a>(&self, name: &'a str) -> Result<&'a str> {
        match name.to_lowercase() == name {
            true => Ok(name),
            false => Err(self.http.error(Fault::Refused, format!("Glue has only names in lower case, unlike {name}"))),
        }
    }

    async fn get(&self, table: &TableName) -> Result<Value> {
        let input = json!({"DatabaseName": self.database(&table.namespace)?, "Name": table.name});
        Ok(self.call("GetTable", input).await?.get("Table").cloned().unwrap_or_default())
    }

    async fn get_database(&self, namespace: &[String]) -> Result<Value> {
        let found = self.call("GetDatabase", json!({"Name": self.database(namespace)?})).await?;
        Ok(found.get("Database").cloned().unwrap_or_default())
    }

    async fn create(&self, table: &TableName, input: Value) -> Result<()> {
        self.new_name(&table.name)?;
        self.call("CreateTable", json!({"DatabaseName": self.database(&table.namespace)?, "TableInput": input}))
            .await
            .map(drop)
    }
}

#[async_trait]
impl RemoteCatalog for Glue {
    fn name(&self) -> &str {
        &self.http.catalog
    }

    fn writes_metadata(&self) -> bool {
        false
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<Vec<String>>> {
        let found =
            if parent.is_empty() { self.list("GetDatabases", &json!({}), "DatabaseList").await? } else { Vec::new() };
        Ok(found.iter().filter_map(|database| Some(vec![database["Name"].as_str()?.to_owned()])).collect())
    }

    async fn namespace(&self, namespace: &[String]) -> Result<Properties> {
        let database = self.get_database(namespace).await?;
        let comment = database["Description"].as_str().or(database["Parameters"][COMMENT].as_str());
        Ok(comment
            .filter(|text| !text.is_empty())
            .map(|text| (COMMENT.to_owned(), text.to_owned()))
            .into_iter()
            .collect())
    }

    async fn create_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()> {
        let mut input = json!({"Name": self.new_name(self.database(namespace)?)?});
        comment.into_iter().for_each(|comment| input["Description"] = comment.into());
        self.call("CreateDatabase", json!({"DatabaseInput": input})).await.map(drop)
    }

    async fn comment_on_namespace(&self, namespace: &[String], comment: Option<&str>) -> Result<()> {
        // An update takes the place of all that the database had.
        let (name, known) = (self.database(namespace)?, self.get_database(namespace).await?);
        let mut input = json!({"Name": name, "Description": comment.unwrap_or_default()});
        for key in ["LocationUri", "Parameters", "CreateTableDefaultPermissions", "TargetDatabase", "FederatedDatabase"]
        {
            known.get(key).into_iter().for_each(|value| input[key] = value.clone());
        }
        input.get_mut("Parameters").and_then(Value::as_object_mut).map(|parameters| parameters.remove(COMMENT));
        self.call("UpdateDatabase", json!({"Name": name, "DatabaseInput": input})).await.map(drop)
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        // Glue would drop the tables with it, those of other formats too.
        let name = self.database(namespace)?;
        if !self.list("GetTables", &json!({"DatabaseName": name}), "TableList").await?.is_empty() {
            return Err(self.http.error(Fault::Refused, format!("the database {name} is not empty")));
        }
        self.call("DeleteDatabase", json!({"Name": name})).await.map(drop)
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let found = self.list("GetTables", &json!({"DatabaseName": self.database(namespace)?}), "TableList").await?;
        let iceberg = found.iter().filter(|it| table::metadata_location(it).is_some());
        Ok(iceberg.filter_map(|it| Some(it["Name"].as_str()?.to_owned())).collect())
    }

    async fn load(&self, table: &TableName) -> Result<Loaded> {
        let found = self.get(table).await?;
        let location = table::metadata_location(&found);
        let location =
            location.ok_or_else(|| self.http.error(Fault::Refused, format!("{table} is not an Iceberg table")))?;
        let bytes = self.storage.read(location).await.map_err(|error| self.http.error(Fault::Unavailable, error))?;
        let unreadable = |reason: String| self.http.error(Fault::Refused, format!("{location}: {reason}"));
        let metadata = parse_metadata(bytes).await.map_err(unreadable)?;
        Ok(Loaded { metadata_location: location.to_owned(), metadata, lent: None })
    }

    async fn stage(&self, table: &TableName, wanted: Arc<TableMetadata>) -> Result<Loaded> {
        let database = self.get_database(&table.namespace).await?;
        let location = match (wanted.location(), database["LocationUri"].as_str().filter(|it| !it.is_empty())) {
            ("", None) => {
                let reason = "its database has no location, so a new table needs an EXTERNAL_VOLUME";
                return Err(self.http.error(Fault::Refused, reason));
            }
            ("", Some(folder)) => {
                let name = table.name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
                format!("{}/{name}-{}", folder.trim_end_matches('/'), wanted.uuid().simple())
            }
            (own, _) => own.to_owned(),
        };
        let metadata = Arc::new(TableMetadata::clone(&wanted).with_identity(wanted.uuid(), &location));
        Ok(Loaded { metadata_location: String::new(), metadata, lent: None })
    }

    async fn commit(&self, steps: &[Step]) -> Result<Option<Loaded>> {
        let [Step { table, base, next, next_location }] = steps else {
            return Err(self.http.error(Fault::Unsupported, "it cannot commit several tables at once"));
        };
        let pointing = |known: &Value| table::pointing(&table.name, known, next_location, next);
        if let Some(base) = base {
            let known = self.get(table).await?;
            if table::metadata_location(&known) != Some(&base.metadata_location) {
                return Err(self.http.error(Fault::Conflict, format!("{table} has changed")));
            }
            // Without the version, Glue would take the update whatever came between.
            let unversioned = || self.http.error(Fault::Unsupported, format!("it gives no version for {table}"));
            let input = json!({
                "DatabaseName": self.database(&table.namespace)?,
                "TableInput": pointing(&known),
                "VersionId": known["VersionId"].as_str().ok_or_else(unversioned)?,
                // Glue keeps a limited number of versions, and then refuses updates.
                "SkipArchive": true,
            });
            self.call("UpdateTable", input).await?;
        } else {
            self.create(table, pointing(&Value::Null)).await?;
        }
        Ok(Some(Loaded { metadata_location: next_location.clone(), metadata: next.clone(), lent: None }))
    }

    /// Glue has no rename, so the new name is made and the old one dropped.
    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        let known = self.get(from).await?;
        self.create(to, table::input(&to.name, &known)).await?;
        let dropped = async {
            if table::metadata_location(&self.get(from).await?) != table::metadata_location(&known) {
                return Err(self.http.error(Fault::Conflict, format!("{from} changed while it was renamed")));
            }
            self.drop_table(from).await
        };
        match dropped.await {
            // The new name may be the only one left.
            Err(error) if matches!(error.fault, Fault::InDoubt | Fault::NotFound) => Err(error),
            Err(error) => self.drop_table(to).await.and(Err(error)),
            Ok(()) => Ok(()),
        }
    }

    async fn drop_table(&self, table: &TableName) -> Result<()> {
        self.call("DeleteTable", json!({"DatabaseName": self.database(&table.namespace)?, "Name": table.name}))
            .await
            .map(drop)
    }

    async fn register(&self, _: &TableName, _: &str) -> Result<()> {
        Err(self.http.error(Fault::Unsupported, "only a REST catalog is synced"))
    }
}
