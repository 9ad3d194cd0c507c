//! Queries over the tables `a`, `b` and `c`, each of which has exactly one right set of rows.
//!
//! A relation here has the integer columns `id`, `k` and `v`, so that operators can be stacked in
//! any order. Every limit and window sorts by all three, which leaves only equal rows tied, or
//! by a table's unique `id`.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

const COLUMNS: [&str; 3] = ["id", "k", "v"];
const JOINS: [&str; 7] =
    ["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];

/// Filters that a NaN, a zero's sign, a stray leaf or a dropped conjunct would get wrong.
const HARD_FILTERS: [&str; 20] = [
    "f > 2",
    "f > 100",
    "f <> 1.5",
    "f <> 0",
    "f = 0",
    "f = arrow_cast('-0.0', 'Float64')",
    "f >= 0",
    "f <= 0",
    "f = 'NaN'::DOUBLE",
    "isnan(f)",
    "f NOT BETWEEN -3 AND 8",
    "s['r'] IS NULL",
    "s['r'] IS NOT NULL",
    "s['r'] < 20",
    "s['r'] = 0",
    "s['n'] > 5",
    "s IS NULL",
    "s['m']['x'] = 1",
    "s['m']['y'] > 1",
    "s['m']['x'] IS NULL",
];
const HARD_VALUES: [&str; 8] = ["f", "f", "s['r']", "s['r']", "s['n']", "s['m']['x']", "s", "code"];

/// Casts that keep the order of their column, and casts that do not.
const CASTS: [&str; 14] = [
    "CAST(code AS INT)",
    "CAST(code AS DOUBLE)",
    "TRY_CAST(code AS TINYINT UNSIGNED)",
    "CAST(id AS VARCHAR)",
    "CAST(v AS VARCHAR)",
    "CAST(k AS BOOLEAN)",
    "TRY_CAST(id AS TINYINT)",
    "TRY_CAST(f AS INT)",
    "CAST(ts AS TIME)",
    "CAST(s['n'] AS VARCHAR)",
    "CAST(CAST(id AS VARCHAR) AS INT)",
    "CAST(ts AS DATE)",
    "CAST(id AS INT)",
    "CAST(v AS DECIMAL(9, 2))",
];

pub struct Queries(pub SmallRng);

impl Queries {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.0).unwrap()
    }

    fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    fn column(&mut self) -> &'static str {
        self.pick(&["id", "id", "k", "v"])
    }

    fn shuffled(&mut self) -> [&'static str; 3] {
        let mut columns = COLUMNS;
        columns.shuffle(&mut self.0);
        columns
    }

    fn table(&mut self) -> &'static str {
        self.pick(&["a", "a", "b", "b", "c"])
    }

    fn condition(&mut self) -> String {
        let (column, value) = (self.column(), self.below(40));
        match self.below(4) {
            0 => format!("{column} < {}", value + 5),
            1 => format!("{column} > {value}"),
            2 => format!("{column} % 7 = {}", value % 7),
            _ => format!("({column} BETWEEN {value} AND {} OR k IS NULL)", value + 6),
        }
    }

    /// A table with few rows, which makes a tight dynamic filter.
    fn few(&mut self) -> String {
        match self.below(3) {
            0 => format!("(SELECT id, k, v FROM c WHERE {})", self.pick(&["id % 2 = 0", "v > 15"])),
            _ => "c".to_owned(),
        }
    }

    fn total_order(&mut self, first: &str) -> String {
        let rest = COLUMNS.into_iter().filter(|column| *column != first);
        let directions = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let key = |column| format!("{column}{}", self.pick(&directions));
        [first].into_iter().chain(rest).map(key).collect::<Vec<_>>().join(", ")
    }

    fn top_k(&mut self, input: &str) -> String {
        let first = self.column();
        // In the files' own order, the plan has a limit or a merge in place of the sort.
        let is_table = !input.starts_with('(');
        let order =
            if is_table && self.below(3) > 0 { "id".into() } else { self.total_order(first) };
        let limit = self.pick(&["1", "4", "15", "30"]);
        let offset = self.pick(&["", "", " OFFSET 3", " OFFSET 12"]);
        format!("SELECT id, k, v FROM {input} t ORDER BY {order} LIMIT {limit}{offset}")
    }

    /// Mostly an inner join, since that filters whichever side is probed.
    fn filtering_join(&mut self) -> &'static str {
        if self.0.random() { "JOIN" } else { self.pick(&JOINS) }
    }

    /// A condition that joins `left` to `right`.
    fn on(&mut self, left: &str, right: &str) -> String {
        let equals = self.pick(&["=", "=", "=", "=", "IS NOT DISTINCT FROM"]);
        let keys = format!("({left}.{} {equals} {right}.{})", self.column(), self.column());
        match self.below(10) {
            0 => format!("{keys} AND {left}.k = {right}.k"),
            1 => format!("{keys} AND {left}.v < {right}.v"),
            _ => keys,
        }
    }

    /// A condition on `outer` that becomes a semi, anti or mark join with `inner`.
    fn subquery_test(&mut self, outer: &str, inner: &str) -> String {
        let (left, right) = (self.column(), self.column());
        let exists = format!("EXISTS (SELECT 1 FROM {inner} q WHERE q.{right} = {outer}.{left})");
        let values = format!("(SELECT {right} FROM {inner} q)");
        match self.below(6) {
            0 => exists,
            1 => format!("NOT {exists}"),
            2 => format!("{outer}.{left} IN {values}"),
            3 => format!("{outer}.{left} NOT IN {values}"),
            4 => format!("({exists} OR {outer}.v < 5)"),
            _ => format!("(NOT {exists} OR {outer}.id % 3 = 0)"),
        }
    }

    /// Two joins, of which the second may use a column of either side of the first.
    pub fn joins(&mut self) -> String {
        let (x, y, z) = (self.pick(&["a", "b"]), self.pick(&["a", "b"]), self.few());
        let pair = format!("{x} x {} {y} y ON {}", self.pick(&JOINS), self.on("x", "y"));
        let side = self.pick(&["x", "y", "y"]);
        // Whichever column the second join uses, the first yields two of that name.
        let values = "x.id AS x1, y.id AS y1, x.k AS x2, y.k AS y2, x.v AS x3, y.v AS y3";
        let (join, on) = (self.filtering_join(), self.on(side, "z"));
        match self.below(8) {
            0..3 => format!("SELECT {values}, z.id AS z1 FROM {pair} {join} {z} z ON {on}"),
            3 => format!("SELECT {values}, z.id AS z1 FROM {z} z {join} ({pair}) ON {on}"),
            4 | 5 => format!("SELECT {values} FROM {pair} WHERE {}", self.subquery_test(side, &z)),
            6 => {
                let first = self.subquery_test("x", y);
                let on = self.on("x", "z");
                format!(
                    "SELECT x.id AS x1, x.k AS x2, z.id AS z1 \
                     FROM (SELECT id, k, v FROM {x} x WHERE {first}) x {join} {z} z ON {on}"
                )
            }
            _ => {
                let order =
                    self.pick(&["y1, x1", "x1 DESC, y1", "y1 DESC NULLS LAST, x1", "y2, y1, x1"]);
                format!("SELECT {values} FROM {pair} ORDER BY {order} LIMIT 5")
            }
        }
    }

    /// The commonest three-way join: a lookup of one of two columns that are both called `id`.
    pub fn lookup_of_a_repeated_name(&mut self) -> String {
        let (x, y, join) = (self.pick(&["a", "b"]), self.pick(&["a", "b"]), self.pick(&JOINS));
        let (left, right, side) = (self.column(), self.pick(&["k", "v"]), self.pick(&["x", "y"]));
        format!(
            "SELECT x.id AS x1, y.id AS y1 FROM {x} x {join} {y} y ON x.{left} = y.{right} \
             JOIN c z ON z.{} = {side}.id",
            self.column()
        )
    }

    /// A join or a top-k that wants only some of the rows that a limit below it has chosen.
    pub fn above_a_limit(&mut self) -> String {
        // The limit keeps more rows than `c` has, so that a join probes it.
        let (table, limit) = (self.pick(&["a", "b"]), self.pick(&["20", "30", "25 OFFSET 5"]));
        let order = self.pick(&["id", "id", "id", "v, id"]);
        let first = format!("(SELECT id, k, v FROM {table} ORDER BY {order} LIMIT {limit})");
        let key = self.pick(&["id", "v"]);
        match self.below(5) {
            0 => self.top_k(&first),
            1 => format!("SELECT id, v FROM {first} t WHERE id IN (SELECT {key} FROM c)"),
            _ => format!("SELECT t.id, t.v FROM c z JOIN {first} t ON z.{key} = t.id"),
        }
    }

    /// A relation of `depth` operators over a table.
    fn relation(&mut self, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return self.pick(&["a", "a", "b"]).to_owned();
        };
        let input = self.relation(depth);
        let [p, q, r] = self.shuffled();
        let query = match self.below(12) {
            0..3 => self.top_k(&input),
            3 => format!("SELECT {p} AS id, {q} AS k, {r} AS v FROM {input} t"),
            4 => {
                let filter = self.condition();
                format!("SELECT {p} + 1 AS {q}, {q} AS {p}, {r} FROM {input} t WHERE {filter}")
            }
            5 => {
                let order = self.total_order(p);
                let window = match self.below(4) {
                    0 => format!("row_number() OVER (ORDER BY {order})"),
                    1 => format!("row_number() OVER (PARTITION BY {q} ORDER BY {order})"),
                    2 => format!("lag({r}) OVER (ORDER BY {order})"),
                    _ => format!("count(*) OVER (PARTITION BY {q})"),
                };
                format!("SELECT {p}, {q}, CAST({window} AS BIGINT) AS {r} FROM {input} t")
            }
            6 => {
                let [x, y, z] = self.shuffled();
                let groups = self.pick(&["t.k", "t.k", "ROLLUP (t.k)"]);
                format!(
                    "SELECT t.k AS {x}, max(t.{p}) AS {y}, count(*) AS {z} \
                     FROM {input} t GROUP BY {groups}"
                )
            }
            7 => format!("SELECT DISTINCT {p} AS {q}, {q} AS {p}, {r} % 2 AS {r} FROM {input} t"),
            8 | 9 => {
                let set = self.pick(&["UNION ALL", "UNION ALL", "UNION", "EXCEPT"]);
                let other = self.relation(depth);
                format!("SELECT id, k, v FROM {input} t {set} SELECT {p}, {q}, {r} FROM {other} u")
            }
            10 => {
                let (join, on) = (self.pick(&JOINS), self.on("t", "u"));
                format!(
                    "SELECT u.{p} AS {p}, t.{p} AS {q}, t.{r} FROM {input} t {join} b u ON {on}"
                )
            }
            _ => format!("SELECT id, k, v FROM {input} t WHERE {}", self.subquery_test("t", "b")),
        };
        format!("({query})")
    }

    /// An operator that makes a dynamic filter, above operators that the filter may not pass.
    pub fn layers(&mut self) -> String {
        let depth = if self.below(3) == 0 { 2 } else { 1 };
        let (input, few) = (self.relation(depth), self.few());
        match self.below(8) {
            0..4 => {
                let (join, on) = (self.filtering_join(), self.on("z", "t"));
                format!("SELECT t.id, t.k, t.v, z.id AS z1 FROM {few} z {join} {input} t ON {on}")
            }
            4 => format!("SELECT id, k, v FROM {input} t WHERE {}", self.subquery_test("t", &few)),
            5 | 6 => self.top_k(&input),
            _ => format!("SELECT {}({}) FROM {input} t", self.pick(&["min", "max"]), self.column()),
        }
    }

    pub fn cast_under_aggregate(&mut self) -> String {
        let (cast, table) = (self.pick(&CASTS), self.table());
        let name = self.pick(&["n", "id", "code"]);
        let of = self.pick(&["min(#), max(#)", "min(#), max(#), count(#)", "min(#)", "max(#)"]);
        let (outer, inner) =
            (of.replace('#', name), format!("SELECT {cast} AS {name} FROM {table}"));
        match self.below(6) {
            0 => format!("SELECT {} FROM {table}", of.replace('#', cast)),
            1 | 2 => format!("SELECT {outer} FROM ({inner})"),
            3 => format!("CREATE OR REPLACE VIEW w AS {inner}; SELECT {outer} FROM w"),
            4 => format!("SELECT {outer} FROM ({inner} WHERE {})", self.condition()),
            _ => format!("SELECT {outer} FROM ({inner} UNION ALL SELECT {cast} FROM c)"),
        }
    }

    /// A step that runs again for each round, with whatever its operators kept from the last.
    pub fn recursion(&mut self) -> String {
        let (table, column) = (self.pick(&["a", "b"]), self.column());
        let (extreme, filter) = (self.pick(&["min", "max"]), self.condition());
        let step = match self.below(6) {
            0 => format!(
                "SELECT n + 1, x + m FROM r, \
                 (SELECT {extreme}({column}) AS m FROM {table} WHERE {filter}) z WHERE n < 3"
            ),
            1 => format!("SELECT n + 1, z.id FROM r, ({}) z WHERE n < 2", self.top_k(table)),
            2 => format!("SELECT n + 1, t.v FROM r JOIN {table} t ON t.{column} = r.x WHERE n < 3"),
            3 => format!(
                "SELECT n + 1, {extreme}(t.{column}) FROM r JOIN {table} t ON t.k = r.x \
                 WHERE n < 3 GROUP BY n"
            ),
            4 => format!(
                "SELECT n + 1, id FROM (SELECT n, t.id FROM r JOIN {table} t ON t.id > r.x \
                 ORDER BY t.id, n LIMIT 2) z WHERE n < 3"
            ),
            _ => format!(
                "SELECT n + 1, t.v FROM c z JOIN {table} t ON {} JOIN r ON r.x < t.id WHERE n < 2",
                self.on("z", "t")
            ),
        };
        let start = "SELECT 0 AS n, v AS x FROM c WHERE id % 4 = 0";
        format!("WITH RECURSIVE r AS ({start} UNION ALL {step}) SELECT n, x FROM r")
    }

    fn hard_filter(&mut self) -> String {
        let filter = self.pick(&HARD_FILTERS);
        match self.below(5) {
            0 => format!("{filter} AND {}", self.condition()),
            1 => format!("({filter} OR {})", self.pick(&HARD_FILTERS)),
            _ => filter.to_owned(),
        }
    }

    /// One scan of the hard columns, which also reads the expressions `also`.
    pub fn scan(&mut self, also: &[&str]) -> String {
        let filter = format!("WHERE {}", self.hard_filter());
        let filter = self.pick(&[&filter, &filter, &filter, ""]);
        self.scan_where(also, filter)
    }

    fn scan_where(&mut self, also: &[&str], filter: &str) -> String {
        let (table, value) = (self.pick(&["a", "a", "b"]), self.pick(&HARD_VALUES));
        let also: String = also.iter().map(|expr| format!(", {expr} AS also")).collect();
        let scan = format!("SELECT id, {value} AS x{also} FROM {table} {filter}");
        // Zeros of either sign tie, so a top-k by a float leaves them out.
        let by_value = match value {
            "f" => "WHERE x <> 0 ORDER BY x DESC NULLS LAST, id LIMIT 4",
            "s" => "ORDER BY id DESC LIMIT 4",
            _ => "ORDER BY x NULLS FIRST, id LIMIT 4",
        };
        match self.below(5) {
            0 => format!("SELECT * FROM ({scan}) {by_value}"),
            1 if value != "s" => {
                let also = if also.is_empty() { "" } else { ", max(also)" };
                format!("SELECT count(x), max(x){also} FROM ({scan})")
            }
            _ => scan,
        }
    }

    pub fn scan_or_join(&mut self) -> String {
        match self.below(8) {
            0 => self.joins(),
            1 => self.layers(),
            _ => self.scan(&[]),
        }
    }

    pub fn lambda(&mut self) -> String {
        if self.0.random() {
            return self.scan(&["array_transform([id, k], e -> e + 1)"]);
        }
        let filter = self.hard_filter();
        self.scan_where(&[], &format!("WHERE array_any_match([id, v], e -> e > 3) AND {filter}"))
    }
}
