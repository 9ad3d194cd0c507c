//! SQL over a generated table.

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::schema::{Column, MAP_KEYS, Shape};
use super::table::Table;
use super::values::{Domain, cast_sql, quoted};

const COMPARISONS: [&str; 10] =
    ["=", "=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"];

const POSITIONS: [i32; 9] = [1, 1, 1, 2, 3, 9, 0, -1, -2];

#[derive(Debug, Clone)]
pub struct Query {
    pub sql: String,
    pub rows: Rows,
}

/// What makes a result right.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rows {
    InAnyOrder,
    InOrder,
    /// The query is run with this `LIMIT`, and any of its rows will do.
    AnyOf(usize),
}

pub struct Queries<'a> {
    random: &'a mut SmallRng,
    columns: Vec<Column>,
    file_order: SortOptions,
}

impl<'a> Queries<'a> {
    pub fn new(random: &'a mut SmallRng, table: &Table) -> Self {
        Self { random, columns: table.columns(), file_order: table.order }
    }

    pub fn query(&mut self) -> Query {
        let (outputs, filter) = (self.outputs(), self.predicate(2));
        let optional =
            if self.random.random() { format!(" WHERE {filter}") } else { String::new() };
        if self.random.random_bool(0.2)
            && let Some(sql) = self.unnest(&optional)
        {
            return Query { sql, rows: Rows::InAnyOrder };
        }
        let (leaf, limit) = (self.leaf().0, *self.pick(&[1, 3, 10, 70]));
        let (sql, rows) = match self.random.random_range(0..16) {
            0..6 => (format!("SELECT {outputs} FROM t WHERE {filter}"), Rows::InAnyOrder),
            6..8 => {
                let all = ["count(*)", "count(#)", "min(#)", "max(#)", "min(#), max(#), count(#)"];
                let aggregates = self.pick(&all).replace('#', &leaf);
                (format!("SELECT {aggregates} FROM t{optional}"), Rows::InAnyOrder)
            }
            8 => {
                let sql = format!("SELECT count(*), sum(id) FROM t{optional} GROUP BY {leaf}");
                (sql, Rows::InAnyOrder)
            }
            9..11 => {
                let order = SortOptions::new(self.random.random(), self.random.random());
                let (key, offset) = (format!("{leaf} {order}"), self.pick(&[0, 0, 4]));
                let tail = format!("ORDER BY {key}, id LIMIT {limit} OFFSET {offset}");
                (format!("SELECT {outputs} FROM t{optional} {tail}"), Rows::InOrder)
            }
            11..13 => (self.in_file_order(&outputs, &optional, limit), Rows::InOrder),
            13 => (format!("SELECT {outputs} FROM t{optional}"), Rows::AnyOf(limit)),
            _ => (self.join(&leaf, &outputs, &filter), Rows::InAnyOrder),
        };
        Query { sql, rows }
    }

    /// A sort that the files' own order may save, or only seem to.
    fn in_file_order(&mut self, outputs: &str, filter: &str, limit: usize) -> String {
        let order = if self.random.random_bool(0.75) { self.file_order } else { !self.file_order };
        let limit = if self.random.random() { format!(" LIMIT {limit}") } else { String::new() };
        match self.random.random_range(0..3) {
            0 => format!("SELECT key FROM t{filter} ORDER BY key {order}{limit}"),
            1 => format!("SELECT {outputs} FROM t{filter} ORDER BY key {order}, id{limit}"),
            _ => format!("SELECT {outputs} FROM t{filter} ORDER BY id{limit}"),
        }
    }

    /// Two scans of the table, of which one may filter the other while the query runs.
    fn join(&mut self, leaf: &str, outputs: &str, filter: &str) -> String {
        let keys = format!("SELECT {leaf} AS other FROM t WHERE {filter}");
        match self.random.random_range(0..4) {
            0 => format!("SELECT {outputs} FROM t WHERE {leaf} IN ({keys})"),
            1 => {
                let op = self.pick(&COMPARISONS);
                format!("SELECT id FROM t WHERE {leaf} {op} (SELECT max(other) FROM ({keys}) k)")
            }
            _ => {
                let kind = self.pick(&["", "", "LEFT", "RIGHT", "RIGHT ANTI"]);
                let op = self.pick(&["=", "=", "IS NOT DISTINCT FROM"]);
                let join = format!("({keys} AND id % 16 = 0) k {kind} JOIN t");
                format!("SELECT count(*), sum(id) FROM {join} ON (other {op} {leaf})")
            }
        }
    }

    fn outputs(&mut self) -> String {
        if self.random.random_bool(0.08) {
            // Not `*`: inference orders the columns as the files do.
            let names = self.columns.iter().map(|column| format!("\"{}\"", column.name));
            return names.collect::<Vec<_>>().join(", ");
        }
        let output = |position| {
            let test = self.pick(&["", "", "", "", " IS NULL"]);
            format!("{}{test} AS o{position}", self.path(0.3).0)
        };
        let mut outputs: Vec<_> = (0..3).map(output).collect();
        outputs.truncate(self.random.random_range(1..=3));
        outputs.join(", ")
    }

    fn predicate(&mut self, depth: usize) -> String {
        match self.random.random_range(0..if depth == 0 { 1 } else { 12 }) {
            0..6 => self.test(),
            6..8 => format!("({} AND {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            8..10 => format!("({} OR {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            10 => {
                let form = self.pick(&["(NOT #)", "(NOT #)", "(# IS NOT TRUE)", "(# IS NULL)"]);
                form.replace('#', &self.predicate(depth - 1))
            }
            _ => {
                let [when, then, other] = [(); 3].map(|()| self.test());
                format!("(CASE WHEN {when} THEN {then} ELSE {other} END)")
            }
        }
    }

    fn test(&mut self) -> String {
        if self.random.random_bool(0.1)
            && let Some(test) = self.test_of_items()
        {
            return test;
        }
        let (leaf, domain) = self.leaf();
        let (op, not) = (self.pick(&COMPARISONS), self.pick(&["", "", "NOT "]));
        let value = domain.literal(self.random);
        let is_text = domain.data_type.is_string();
        match self.random.random_range(0..14) {
            0 => format!("({} IS {not}NULL)", self.path(0.4).0),
            1 => format!("({leaf} {not}BETWEEN {value} AND {})", domain.literal(self.random)),
            2..4 => {
                let length = *self.pick(&[2, 4, 4, 22]);
                let few: Vec<_> = (0..4).map(|_| domain.literal(self.random)).collect();
                let list: Vec<_> = few.into_iter().cycle().take(length).collect();
                format!("({leaf} {not}IN ({}))", list.join(", "))
            }
            4..6 if !domain.casts.is_empty() => {
                let to = domain.casts.choose(self.random).unwrap();
                let value = cast_sql(&value, &domain.data_type);
                format!("({} {op} {})", cast_sql(&leaf, to), cast_sql(&value, to))
            }
            6..9 if is_text => format!("({leaf} {not}LIKE {})", domain.pattern(self.random)),
            6..9 if domain.data_type == DataType::Boolean => format!("({not}{leaf})"),
            9 => format!("({value} {op} {leaf})"),
            _ => format!("({leaf} {op} {value})"),
        }
    }

    fn leaf(&mut self) -> (String, Domain) {
        let (sql, domain) = self.path(0.0);
        (sql, domain.unwrap())
    }

    /// A way into a column, which ends early at each step with probability `stop`.
    fn path(&mut self, stop: f64) -> (String, Option<Domain>) {
        let (sql, column) = self.place(stop);
        (sql, if let Shape::Leaf(domain) = column.shape { Some(domain) } else { None })
    }

    fn place(&mut self, stop: f64) -> (String, Column) {
        // The nested columns come first, and a wide table must not drown them.
        let among = if self.random.random() { 3 } else { self.columns.len() };
        let column = self.columns[..among].choose(self.random).unwrap().clone();
        self.descend(format!("t.\"{}\"", column.name), &column, stop)
    }

    /// A list or a map and what it holds, if one is found soon.
    fn container(&mut self) -> Option<(String, Column, bool)> {
        (0..12).find_map(|_| match self.place(0.5) {
            (sql, Column { shape: Shape::List(item), .. }) => Some((sql, *item, true)),
            (sql, Column { shape: Shape::Map(value), .. }) => Some((sql, *value, false)),
            _ => None,
        })
    }

    fn test_of_items(&mut self) -> Option<String> {
        let (sql, item, is_list) = self.container()?;
        let not = self.pick(&["", "", "NOT "]);
        Some(match (&item.shape, is_list, self.random.random_range(0..4)) {
            (Shape::Leaf(domain), true, 0..2) => {
                format!("({not}array_has({sql}, {}))", domain.literal(self.random))
            }
            (Shape::Leaf(domain), true, 2) => {
                let values = [(); 2].map(|()| domain.literal(self.random)).join(", ");
                format!("({not}array_has_any({sql}, [{values}]))")
            }
            (_, true, 0..2) => format!("(array_length({sql}) = 2)"),
            (_, false, 0..2) => format!("({not}array_has(map_keys({sql}), 'b'))"),
            _ => format!("(cardinality({sql}) {} 1)", self.pick(&COMPARISONS)),
        })
    }

    fn unnest(&mut self, filter: &str) -> Option<String> {
        let (list, item, true) = self.container()? else { return None };
        let (leaf, Column { shape: Shape::Leaf(domain), .. }) =
            self.descend("e".into(), &item, 0.0)
        else {
            return None;
        };
        let output = self.descend("e".into(), &item, 0.2).0;
        let test = format!("{leaf} {} {}", self.pick(&COMPARISONS), domain.literal(self.random));
        let test = if self.random.random_bool(0.7) { test } else { "true".into() };
        Some(format!(
            "SELECT id, {output} AS o FROM (SELECT id, unnest({list}) AS e FROM t{filter}) WHERE {test}"
        ))
    }

    fn descend(&mut self, mut sql: String, mut column: &Column, stop: f64) -> (String, Column) {
        loop {
            let step;
            (column, step) = match &column.shape {
                Shape::Leaf(_) => return (sql, column.clone()),
                _ if self.random.random_bool(stop) => return (sql, column.clone()),
                Shape::Struct(children) => {
                    let child = children.choose(self.random).unwrap();
                    (child, quoted(&child.name))
                }
                Shape::List(item) => {
                    (item.as_ref(), POSITIONS.choose(self.random).unwrap().to_string())
                }
                Shape::Map(value) => (
                    value.as_ref(),
                    quoted([&MAP_KEYS[..], &["absent"]].concat().choose(self.random).unwrap()),
                ),
            };
            sql = format!("{sql}[{step}]");
        }
    }

    fn pick<'c, T>(&mut self, choices: &'c [T]) -> &'c T {
        choices.choose(self.random).unwrap()
    }
}
