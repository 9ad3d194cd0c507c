//! A decoded schema, which all files that share it share, and its narrowed forms.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::root_as_message;
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::{ColumnOrder, Repetition};
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr};
use datafusion_fastscan_common::leaves::{leaf_count, leaf_position, leaf_types};
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_parquet::format::skim::{Skim, column_order_ids};
use datafusion_fastscan_parquet::format::splice::decode_schema;
use datafusion_fastscan_parquet::{Malformed, Parsed, guarded};

use crate::field_ids::with_field_ids;
use crate::identity::HASHER;
use crate::trust::{LeafTrust, Provenance, WriterFaults};

/// What makes two files' schemas the same.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct LayoutKey {
    pub schema: Vec<u8>,
    pub column_orders: Option<Vec<u8>>,
    pub writer: WriterFaults,
    /// The fields in `ARROW:schema`. Its other contents often differ from file to file.
    pub hint: Option<Hint>,
}

impl LayoutKey {
    pub fn heap_size(&self) -> usize {
        self.schema.len()
            + self.column_orders.as_ref().map_or(0, Vec::len)
            + self.hint.as_ref().map_or(0, |hint| hint.fields.size())
    }
}

/// The fields in `ARROW:schema`, hashed once rather than for each file that has them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hint {
    hash: u64,
    pub fields: Fields,
}

impl Hint {
    pub fn decode(encoded: &[u8]) -> Parsed<Self> {
        let schema = guarded(|| {
            let bytes = BASE64_STANDARD.decode(encoded).map_err(|e| e.to_string())?;
            let framed = bytes.strip_prefix(&[0xff; 4]).and_then(|rest| rest.get(4..));
            let message = root_as_message(framed.unwrap_or(&bytes)).map_err(explain)?;
            message.header_as_schema().map(fb_to_schema).ok_or_else(|| "it is no schema".to_owned())
        });
        let invalid = |cause| {
            Malformed::new(format_args!("its {ARROW_SCHEMA_META_KEY} cannot be used: {cause}"))
        };
        let fields = schema.map_err(invalid)?.fields;
        Ok(Self { hash: HASHER.hash_one(&fields), fields })
    }
}

/// The verifier's error type is not re-exported, so its depth limit is known by its text.
fn explain(error: impl ToString) -> String {
    match error.to_string() {
        text if text.contains("depth limit") => {
            "it nests more than 60 deep, which Arrow refuses. Write the file without it".to_owned()
        }
        text => text,
    }
}

impl Hash for Hint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// The schema of a file, or of some of its leaves.
#[derive(Debug)]
pub struct Layout {
    id: u64,
    parquet: SchemaDescPtr,
    arrow: SchemaRef,
    /// For each leaf here, its position in the file.
    file_leaves: Vec<usize>,
    trust: Vec<LeafTrust>,
    column_orders: Option<Vec<ColumnOrder>>,
    /// `ARROW:schema` for these leaves, if the files have one.
    hint: Option<KeyValue>,
    /// Whether that has field IDs which the one in the files lacks.
    pub(crate) is_hint_mended: bool,
    parquet_size: usize,
}

impl Layout {
    pub(crate) fn decode(key: &LayoutKey) -> Parsed<Self> {
        let decoded = decode_schema(&key.schema, key.column_orders.as_deref())?;
        let parquet = decoded.file_metadata().schema_descr_ptr();
        let mut hint = key.hint.as_ref().map(|hint| encode_hint(&hint.fields));
        let (mut arrow, mut is_hint_mended) = (to_arrow(&parquet, hint.as_ref())?, false);
        if hint.is_some()
            && parquet.root_schema().get_fields().iter().any(|it| it.get_basic_info().has_id())
        {
            let fields = with_field_ids(arrow.fields(), to_arrow(&parquet, None)?.fields());
            is_hint_mended = fields != *arrow.fields();
            (hint, arrow) = (Some(encode_hint(&fields)), Arc::new(Schema::new(fields)));
        }

        let leaf_types = leaf_types(arrow.fields());
        if leaf_types.len() != parquet.num_columns() {
            return Err(Malformed::new("its Arrow and Parquet schemas have different leaves"));
        }
        let orders = key.column_orders.as_deref().map(column_order_ids).transpose()?;
        let trust = parquet.columns().iter().zip(leaf_types).enumerate();
        let trust = trust.map(|(position, (leaf, data_type))| {
            let order = orders.as_ref().map(|orders| orders.get(position).copied().unwrap_or(0));
            LeafTrust::new(leaf, data_type, Provenance { order, writer: key.writer })
        });
        Ok(Self {
            id: next_id(),
            file_leaves: (0..parquet.num_columns()).collect(),
            trust: trust.collect(),
            column_orders: decoded.file_metadata().column_orders().cloned(),
            hint,
            is_hint_mended,
            parquet_size: schema_size(&parquet),
            parquet,
            arrow,
        })
    }

    /// The leaves that `access` selects. A row group is assigned to a byte range by its first
    /// column, so an empty selection gets the cheapest stand-in.
    pub(crate) fn select(&self, access: &AccessTree) -> (Vec<usize>, Fields) {
        let mut resolved = access.resolve(self.arrow.fields());
        let fields = self.arrow.fields();
        if resolved.leaves.is_empty()
            && let Some(field) = fields.iter().min_by_key(|field| leaf_count(field.data_type()))
        {
            resolved = AccessTree::from_iter([ColumnPath::new(field.name())]).resolve(fields);
        }
        let is_repeated = |leaf: &usize| self.parquet.columns()[*leaf].max_rep_level() > 0;
        if resolved.leaves.iter().any(is_repeated) {
            let (mut access, mut next_leaf) = (access.clone(), 0);
            for column in self.parquet.root_schema().get_fields() {
                if loses_two_level_struct(column, &mut next_leaf, &resolved.leaves) {
                    access.insert(&ColumnPath::new(column.name()));
                    resolved = access.resolve(fields);
                }
            }
        }
        (resolved.leaves, resolved.fields)
    }

    /// This layout with only `leaves`, which read as `fields`.
    pub(crate) fn narrow(&self, leaves: &[usize], fields: &Fields) -> Self {
        let root = keep_leaves(&self.parquet.root_schema_ptr(), &mut 0, leaves);
        let root = root.unwrap_or_else(|| self.parquet.root_schema_ptr());
        let parquet = Arc::new(SchemaDescriptor::new(root));
        let hint = self.hint.as_ref().map(|_| encode_hint(fields));
        let pick_orders =
            |orders: &Vec<ColumnOrder>| leaves.iter().map(|leaf| orders[*leaf]).collect();
        Self {
            id: next_id(),
            arrow: Arc::new(Schema::new(fields.clone())),
            file_leaves: leaves.to_vec(),
            trust: leaves.iter().map(|leaf| self.trust[*leaf].clone()).collect(),
            column_orders: self.column_orders.as_ref().map(pick_orders),
            hint,
            is_hint_mended: self.is_hint_mended,
            parquet_size: schema_size(&parquet),
            parquet,
        }
    }

    /// A number that no other layout in this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The Parquet schema.
    pub fn parquet(&self) -> &SchemaDescPtr {
        &self.parquet
    }

    /// The Arrow schema, without schema-level metadata.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The leaf that stores `path`, unless the path is missing or has nested values.
    pub fn leaf_of(&self, path: &ColumnPath) -> Option<usize> {
        leaf_position(&DataType::Struct(self.arrow.fields().clone()), path.segments())
    }

    /// The type of a leaf's values and bounds.
    pub fn leaf_type(&self, leaf: usize) -> &DataType {
        self.trust[leaf].data_type()
    }

    pub(crate) fn trust(&self, leaf: usize) -> &LeafTrust {
        &self.trust[leaf]
    }

    /// For each leaf here, its position in the file.
    pub fn file_leaves(&self) -> &[usize] {
        &self.file_leaves
    }

    /// The file's key-value `pairs`, with `ARROW:schema` narrowed to these leaves.
    pub(crate) fn narrow_key_values(&self, pairs: Option<Vec<KeyValue>>) -> Option<Vec<KeyValue>> {
        let others = pairs.into_iter().flatten().filter(|pair| pair.key != ARROW_SCHEMA_META_KEY);
        Some(others.chain(self.hint.clone()).collect::<Vec<_>>()).filter(|pairs| !pairs.is_empty())
    }

    /// The file metadata of `skim` with this schema and `pairs`.
    pub(crate) fn file_metadata(&self, skim: &Skim, pairs: Option<Vec<KeyValue>>) -> FileMetaData {
        let Skim { version, rows, .. } = *skim;
        let created_by = skim.created_by.clone();
        let schema = Arc::clone(&self.parquet);
        FileMetaData::new(version, rows, created_by, pairs, schema, self.column_orders.clone())
    }

    /// The bytes of the Parquet schema, which each `ParquetMetaData` counts but only borrows.
    pub(crate) fn parquet_size(&self) -> usize {
        self.parquet_size
    }

    pub(crate) fn memory_size(&self) -> usize {
        let per_leaf = size_of::<LeafTrust>() + size_of::<usize>() + size_of::<ColumnOrder>();
        size_of::<Self>()
            + self.parquet_size()
            + self.arrow.fields().size()
            + self.trust.len() * per_leaf
            + self.hint.iter().flat_map(|hint| &hint.value).map(String::len).sum::<usize>()
    }
}

fn schema_size(schema: &SchemaDescPtr) -> usize {
    let file = FileMetaData::new(0, 0, None, None, Arc::clone(schema), None);
    ParquetMetaData::new(file, Vec::new()).memory_size() - size_of::<ParquetMetaData>()
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn encode_hint(fields: &Fields) -> KeyValue {
    let encoded = encode_arrow_schema(&Schema::new(fields.clone()));
    KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encoded)
}

fn to_arrow(parquet: &SchemaDescriptor, hint: Option<&KeyValue>) -> Parsed<SchemaRef> {
    let pairs = hint.map(|hint| vec![hint.clone()]);
    guarded(|| parquet_to_arrow_schema(parquet, pairs.as_ref())).map(Arc::new)
}

/// Whether keeping only the sorted `leaves` would leave one field of several in the repeated group
/// of an old two-level list. Readers would then take that field for the item itself.
fn loses_two_level_struct(node: &Type, next_leaf: &mut usize, leaves: &[usize]) -> bool {
    let Type::GroupType { basic_info, fields } = node else {
        *next_leaf += 1;
        return false;
    };
    let (mut is_lost, mut kept) = (false, 0);
    for field in fields {
        let first = leaves.partition_point(|leaf| leaf < next_leaf);
        is_lost |= loses_two_level_struct(field, next_leaf, leaves);
        kept += usize::from(leaves.get(first).is_some_and(|leaf| leaf < next_leaf));
    }
    is_lost || (basic_info.repetition() == Repetition::REPEATED && fields.len() > 1 && kept == 1)
}

/// `node` with only the sorted `leaves`, or `None` if it has none of them.
fn keep_leaves(node: &TypePtr, next_leaf: &mut usize, leaves: &[usize]) -> Option<TypePtr> {
    let Type::GroupType { basic_info, fields } = node.as_ref() else {
        *next_leaf += 1;
        return leaves.binary_search(&(*next_leaf - 1)).is_ok().then(|| Arc::clone(node));
    };
    let fields: Vec<_> = fields.iter().filter_map(|f| keep_leaves(f, next_leaf, leaves)).collect();
    (!fields.is_empty())
        .then(|| Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }))
}
