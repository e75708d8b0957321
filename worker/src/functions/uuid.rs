//! UUIDs, which are sixteen bytes marked with Arrow's extension type, to and from their text.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, FixedSizeBinaryArray, StringViewArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use itertools::Itertools;
use uuid::Uuid;

use super::on_arrays;

const STORAGE: DataType = DataType::FixedSizeBinary(16);
const EXTENSION: &str = "arrow.uuid";

pub fn uuid_field(name: &str) -> Field {
    Field::new(name, STORAGE, true).with_metadata([("ARROW:extension:name".to_owned(), EXTENSION.to_owned())].into())
}

pub fn is_uuid(field: &Field) -> bool {
    field.data_type() == &STORAGE && field.extension_type_name() == Some(EXTENSION)
}

pub fn to_uuid() -> Arc<ScalarUDF> {
    Arc::new(ToUuid.into())
}

pub fn uuid_to_text() -> Arc<ScalarUDF> {
    Arc::new(UuidToText.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToUuid;

impl ScalarUDFImpl for ToUuid {
    fn name(&self) -> &str {
        "to_uuid"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::exact(vec![DataType::Utf8View], Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args answers this")
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(uuid_field(self.name())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_arrays(&args.args, |arrays| {
            let [texts] = take_function_args(self.name(), arrays)?;
            let parse = |text| Uuid::try_parse(text).map_err(|_| exec_datafusion_err!("'{text}' is not a UUID"));
            let uuids: Vec<_> = texts.as_string_view().iter().map(|text| text.map(parse).transpose()).try_collect()?;
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct UuidToText;

impl ScalarUDFImpl for UuidToText {
    fn name(&self) -> &str {
        "uuid_to_text"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::exact(vec![STORAGE], Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_arrays(&args.args, |arrays| {
            let [uuids] = take_function_args(self.name(), arrays)?;
            let texts =
                uuids.as_fixed_size_binary().iter().map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
            Ok(Arc::new(texts.collect::<StringViewArray>()))
        })
    }
}
