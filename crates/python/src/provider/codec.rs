//! Lets a filter with one of the host's own functions be decoded, so that it can be declined.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan, ScalarUDF, Volatility, create_udf};
use datafusion_proto::logical_plan::LogicalExtensionCodec;

#[derive(Debug)]
pub struct AnyFunction;

fn only_filters<T>() -> Result<T> {
    not_impl_err!("only filters are sent to a fastscan table")
}

impl LogicalExtensionCodec for AnyFunction {
    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(create_udf(
            name,
            Vec::new(),
            DataType::Null,
            Volatility::Volatile,
            Arc::new(|_| only_filters()),
        )))
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        only_filters()
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        only_filters()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        only_filters()
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        only_filters()
    }
}
