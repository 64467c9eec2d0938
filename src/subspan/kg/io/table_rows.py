"""Turn a table's cells into rows of facts, according to the roles of its columns."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from subspan.kg.io import denials, headers
from subspan.kg.io.cells import PLACEHOLDERS, CellCleaner
from subspan.kg.io.listings import is_own_header
from subspan.kg.io.options import ReadReport
from subspan.kg.io.roles import PARTS, ColumnOptions, ambiguous_columns, role_option
from subspan.runtime.errors import InputError, listed
from subspan.tables.delimited import DelimitedTable
from subspan.tables.frames import MemoryTable
from subspan.tables.numbers import FIGURES
from subspan.tables.parquet import ParquetTable
from subspan.tables.table import Table

_SAMPLE = 10_000  # rows
_MAX_UNUSED = 30
_LIST_MARK = r"\s*[;|]\s*"
# Gephi and Neo4j's JSON put these values under `type`, and the relation under `label`.
_KINDS_OF_EDGE = ["directed", "undirected", "mixed", "relationship", "node"]


class HeaderIsFact(Exception):
    """The supposed header is a fact, such as `start antonym end`: other rows have its relation."""


class TableRows:
    """Reads one table. Logs the columns that it uses, and warns of unused ones that may matter."""

    def __init__(self, table: Table, columns: ColumnOptions, report: ReadReport) -> None:
        self._table = table
        self._report = report
        self._is_quiet = columns.names_only
        self._is_pairs = columns.relation is not None
        self._separate_ids = columns.separate_ids
        self.roles = roles = columns.assign(table)
        self._names = names = table.names
        self._is_text = isinstance(table, DelimitedTable)
        is_typed = isinstance(table, MemoryTable | ParquetTable)
        cleaner = CellCleaner(table.name, columns.null_values, is_typed, report)
        self._is_own = is_own_header(names)
        is_exact = columns.as_written or (self._is_own and columns.null_values is None)
        self._cleaner = None if is_exact else cleaner
        # Under a header, an extra cell is more likely a name that holds the separator.
        is_ragged = table.separator == "\t" or not (table.header or columns.skips_bad_rows)
        self._allows_more_cells = self._is_text and is_ragged and bool(columns.wanted)
        self._node_columns = self._find_node_columns()
        self._nodes: list[pl.DataFrame] = []
        self._descriptions = {} if columns.as_written else self._find_descriptions()
        self._groups = {
            end: group
            for end in roles.places("head", "tail")
            if (group := headers.find_group(names, end)) in roles.free()
            and group not in table.nested
            and (columns.separate_ids or not table.is_remote)
        }
        self._unused = [
            place
            for place in roles.free()
            if not (table.is_remote or place in table.nested)
            and not (headers.is_measure(names[place]) or headers.is_prose(names[place]))
            and names[place] != "implied"  # in a list of suggestions, it denies nothing
        ][:_MAX_UNUSED]
        self._bits: defaultdict[int, set[str]] = defaultdict(set)
        for place in roles.guessed & set(table.nested) - set(roles.places("qualifier")):
            del roles.of[place]
            roles.guessed.remove(place)
        table.joined = [*roles.places("qualifier", "list"), *self._node_columns]
        self._group_of_id = pl.DataFrame(schema={"id": pl.String, "group": pl.String})

    def _find_node_columns(self) -> list[int]:
        """Return the columns of the rows that are nodes, if the table may have such rows."""
        roles = self.roles
        if (
            self._table.is_remote
            or not roles.places("tail")
            or not headers.has_node_rows(self._names)
        ):
            return []
        places = [*roles.free(), *roles.guessed]
        labels = [place for place in places if headers.word_of(self._names[place]) == "labels"]
        return sorted({*labels, *(place for place in places if place not in self._table.nested)})

    def _find_descriptions(self) -> dict[int, tuple[int, str]]:
        """Map each column such as `itemLabel` to the column that it describes, and to its kind."""
        roles = self.roles
        if self._table.is_remote:
            return {}
        return {
            other: (place, kind)
            for place in roles.places("head", "tail", "tails")
            for other, kind in headers.find_descriptions(self._names, place).items()
            if roles.of.get(other, "tails") == "tails" and other not in self._table.nested
        }

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of `line`, `head`, `relation`, `tail`, `is_false`, `problem` and `time`."""
        roles = self.roles
        used = [place for place, role in roles.of.items() if role != "ignore"]
        wanted = {*used, *self._unused, *self._groups.values(), *roles.must_be_figures}
        wanted |= {*self._node_columns, *self._descriptions}
        places = sorted(wanted | {0} if self._is_text else wanted)  # column 0 shows comments
        is_first = True
        for block in self._table.blocks(places):
            block.columns = ["line", "problem", *map(str, places)]
            block = self._without_nodes(block)
            if not block.height:
                continue
            if is_first:
                self._confirm_roles(block.head(_SAMPLE))
                is_first = False
            if self._is_text:
                self._warn_of_comment(block)
            time = pl.coalesce(*map(str, roles.places("time")), pl.lit(""))
            block = block.with_columns(problem=self._problems(block), time=time)
            self._check_unused(block)
            self._keep_descriptions(block)
            is_wide = roles.places("tails", "list")
            yield self._facts_by_cell(block) if is_wide else self._facts_by_row(block)
        self._report.titles += self._table.titles
        self._report_nodes()
        self._warn_of_shared_ids()
        for place in self._unused:
            if self._bits[place] == {"0", "1"}:
                self._warn_of_denials(place, "only 0 and 1")

    def _problems(self, block: pl.DataFrame) -> pl.Expr:
        """Return each row's problem with its cure. In text, the only one is too many cells."""
        if not self._is_text:
            return pl.col("problem") + "."
        if not self._allows_more_cells:
            advice = ". Put quotes round a name that holds the separator."
            if self.roles.places("tail") and (
                not self._table.header or self._table.separator == "\t"
            ):
                places = [p for part in PARTS for p in self.roles.places(part)]
                columns = ",".join(str(place + 1) for place in places)
                advice += f' If only some rows have more columns, set `columns="{columns}"`.'
            return pl.col("problem") + advice
        if block["problem"].count():
            self._say("some rows have more cells than the others. Those cells are not read.")
        return pl.lit(None, pl.String)

    def _without_nodes(self, block: pl.DataFrame) -> pl.DataFrame:
        """Set aside the rows that have an id, but neither head nor tail."""
        ids = [p for p in self._node_columns if headers.word_of(self._names[p]) == "id"]
        if not ids:
            return block
        head, tail, key = (
            pl.col(str(p)).fill_null("") for p in (*self.roles.places("head", "tail"), ids[0])
        )
        is_node = (head == "") & (tail == "") & (key != "") & pl.col("problem").is_null()
        columns = {self._names[place]: str(place) for place in self._node_columns}
        self._nodes.append(block.filter(is_node).select(**columns))
        return block.filter(~is_node)

    def _report_nodes(self) -> None:
        if any(rows.height for rows in self._nodes):
            nodes = pl.concat(self._nodes)
            filled = nodes.select(column for column in nodes if (column != "").any())
            self._report.node_rows.append((self._table.name, filled))

    def _confirm_descriptions(self, sample: pl.DataFrame) -> None:
        """Keep the columns in which most entities have their own text. Others hold types."""
        labelled = {
            place
            for other, (place, kind) in self._descriptions.items()
            if kind == "label" and 2 * sample[str(other)].n_unique() > sample[str(place)].n_unique()
        }
        self._descriptions = {p: of for p, of in self._descriptions.items() if of[0] in labelled}
        self.roles.of |= dict.fromkeys(self._descriptions, "labels")

    def _keep_descriptions(self, block: pl.DataFrame) -> None:
        """Report each label or description as the statement that RDF would have."""
        for other, (place, kind) in self._descriptions.items():
            cells = pl.col(str(place), str(other))
            is_filled = pl.all_horizontal(~cells.is_in(["", *PLACEHOLDERS]))
            pairs = block.filter(pl.col("problem").is_null(), is_filled)
            text = pl.col(str(other)).str.replace_all("\\", "\\\\", literal=True)
            name = self._prefix(place) + pl.col(str(place))
            statements = pairs.select(head=name, relation=pl.lit(kind), tail='"' + text + '"')
            self._report.described.append(statements.unique())

    def _confirm_roles(self, sample: pl.DataFrame) -> None:
        """Check the guessed roles against the first rows, and log the final roles."""
        roles = self.roles
        table = self._table
        for place in roles.places("relation"):
            self._check_relation(place, sample[str(place)])
        for place in roles.guessed:
            if not denials.fits(sample[str(place)], roles.of[place], bool(table.header)):
                del roles.of[place]
                self._unused.append(place)
        if roles.must_be_marker is not None and roles.must_be_marker not in roles.of:
            raise ambiguous_columns(table)
        for place in roles.must_be_figures:
            if place not in roles.of and not sample[str(place)].str.contains(FIGURES).all():
                raise ambiguous_columns(table, self._is_pairs)
        self._confirm_descriptions(sample)
        if any(rows.height for rows in self._nodes):
            unfilled = [p for p in self._node_columns if not (sample[str(p)] != "").any()]
            roles.of |= dict.fromkeys(unfilled, "nodes")
        if not roles.places("tail", "tails", "list"):
            raise InputError(f"{table.name} has no column left for a relation. Ignore fewer.")
        for place in roles.places("tails"):
            self._check_wide(place, sample[str(place)].drop_nulls())
        self._log_roles()

    def _check_relation(self, place: int, cells: pl.Series) -> None:
        roles = self.roles
        if roles.is_relation_guessed and self._table.width == 3 and self._names[place] in cells:
            raise HeaderIsFact
        labels = [p for p in roles.guessed if headers.word_of(self._names[p]) == "label"]
        if labels and cells.str.to_lowercase().is_in(_KINDS_OF_EDGE).all():
            del roles.of[place]
            roles.of[labels[0]] = "relation"
            roles.guessed.remove(labels[0])

    def _check_wide(self, place: int, cells: pl.Series) -> None:
        name = self._names[place]
        cells = cells.filter(cells != "")
        if 10 * cells.str.contains(_LIST_MARK).sum() > len(cells):
            advice = f"If they are lists, set {role_option(name, 'list')}"
            self._say(f"cells of {name!r} hold ; or |, and each is read as one name. {advice}.")
        elif headers.is_measure(name) and len(cells) and cells.str.contains(FIGURES).all():
            advice = f"To leave it out, set {role_option(name, 'ignore')}"
            self._say(f"each number or date in {name!r} becomes an entity. {advice}.")

    def _log_roles(self) -> None:
        roles = self.roles
        shown = {place: roles.of.get(place, "ignore") for place in (*roles.of, *roles.free())}
        if self._separate_ids:
            shown |= {group: f"{roles.of[end]} group" for end, group in self._groups.items()}
        self._report.columns += [
            {"source": self._table.name, "column": self._names[place], "role": role}
            for place, role in sorted(shown.items())
        ]
        unused = [self._title(p) for p in roles.free() if shown[p] == "ignore"]
        is_plain = set(shown.values()) <= {*PARTS, "ignore"}
        if is_plain and not unused and not roles.is_relation_guessed:
            return
        used = [
            f"{role} in {self._title(place)}"
            for place, role in sorted(shown.items())
            if role not in ("ignore", "tails", "list", "nodes")
        ]
        if relations := [self._title(place) for place in roles.places("tails", "list")]:
            used.append(f"relations {listed(relations)}")
        ignored = f" Not used: {listed(unused)}." if unused else ""
        note = f"read with the {', '.join(used)}.{ignored}"
        self._say(f"{note} Choose otherwise with `columns` and `roles`.", logging.INFO)

    def _check_unused(self, block: pl.DataFrame) -> None:
        """Warn if an unused column seems to mark false facts, and record each id's type."""
        for place in list(self._unused):
            denying = block.filter(denials.may_deny(pl.col(str(place))))
            if denying.height:
                self._unused.remove(place)
                self._warn_of_denials(place, f"cells such as {denying[str(place)][0]!r}")
            elif "other" not in self._bits[place]:
                self._bits[place] |= denials.bits(block[str(place)])
        if self._separate_ids:
            return
        for end, group in self._groups.items():
            pairs = block.select(id=str(end), group=str(group))
            numbered = pairs.filter(pl.col("id").str.contains(r"^\d+$"))
            self._group_of_id = pl.concat([self._group_of_id, numbered]).unique()

    def _warn_of_denials(self, place: int, cells: str) -> None:
        option = role_option(self._names[place], "ROLE")
        self._say(
            f"{self._title(place)} has {cells}, but its rows are all read as true. If it marks "
            f"false facts, set {option}, where ROLE is truth (no or 0 denies), denial (yes or 1 "
            "denies) or qualifier (a word such as NOT denies). Otherwise ROLE is ignore."
        )

    def _warn_of_shared_ids(self) -> None:
        shared = self._group_of_id.drop_nulls().filter(pl.col("id").is_duplicated()).sort(pl.all())
        if shared.height:
            (number, one), (_, other) = shared.head(2).rows()
            self._say(
                f"the id {number} is both a {one!r} and a {other!r}, and is read as one entity. "
                "If each type has its own ids, set `separate_ids=True`."
            )

    def _warn_of_comment(self, block: pl.DataFrame) -> None:
        lines = block["line"].filter(block["0"].str.starts_with("# "))
        if len(lines):
            note = f"line {lines[0]} begins like a comment, but is read as a fact."
            self._say(f"{note} Remove it if it is a comment.")

    def _facts_by_row(self, block: pl.DataFrame) -> pl.DataFrame:
        """Read a table that has one fact in each row."""
        roles = self.roles
        (head,), (tail,) = roles.places("head"), roles.places("tail")
        relations = [pl.col(str(place)) for place in roles.places("relation")]
        rows = self._with_is_false(block).with_columns(
            head=str(head),
            relation=relations[0] if relations else pl.lit(str(roles.relation)),
            tail=str(tail),
        )
        rows = self._named(rows, self._prefix(head), self._prefix(tail))
        return rows if self._is_own else denials.without_not(rows)

    def _facts_by_cell(self, block: pl.DataFrame) -> pl.DataFrame:
        """Read a wide table, which has one fact in each filled cell."""
        (head,) = self.roles.places("head")
        block = self._with_is_false(block).with_columns(head=str(head))
        tail = pl.col("tail")
        # A malformed row is reported once. An empty cell is skipped.
        is_bad = pl.col("problem").is_not_null()
        columns = ["line", "head", "is_false", "problem", "time"]
        unknown = dict.fromkeys(("relation", "tail", "prefix"), pl.lit("?"))
        parts = [block.filter(is_bad).select(*columns, **unknown)]
        for place in self.roles.places("tails", "list"):
            relation = pl.lit(self._names[place].strip())
            rows = block.filter(~is_bad).select(*columns, relation=relation, tail=str(place))
            if self.roles.of[place] == "list":
                items = tail.str.replace_all(r"\s*[;|,]\s*", "|").str.split("|")
                rows = rows.with_columns(items).explode("tail")
            rows = rows.filter(tail != "")
            parts.append(rows.with_columns(prefix=self._prefix(place)))
        rows = pl.concat(parts).sort("line", maintain_order=True)
        return self._named(rows, self._prefix(head), pl.col("prefix"))

    def _with_is_false(self, block: pl.DataFrame) -> pl.DataFrame:
        """Add the column `is_false`. A marker that is neither true nor false is a `problem`."""
        verdicts = [pl.lit(False)]
        problems = []
        for place in self.roles.places(*denials.MARKERS):
            cells = pl.col(str(place))
            verdicts.append(denials.denies(cells, self.roles.of[place]))
            advice = f"Write 1 or 0, or set {role_option(self._names[place], 'ignore')}."
            problem = f"{self._title(place)} is '" + cells.str.head(50)
            problem += f"', which says neither true nor false. {advice}"
            problems.append(pl.when(verdicts[-1].is_null()).then(problem))
        is_false = pl.any_horizontal(verdicts).fill_null(False)
        return block.with_columns(is_false=is_false, problem=pl.coalesce("problem", *problems))

    def _named(
        self, rows: pl.DataFrame, head_prefix: pl.Expr, tail_prefix: pl.Expr
    ) -> pl.DataFrame:
        """Turn the cells in `head` and `tail` into names."""
        if self._cleaner:
            rows = self._cleaner.cleaned(rows)
        if not (self._separate_ids or any(map(headers.id_group, self._names))):
            return rows
        head, tail = pl.col("head"), pl.col("tail")
        return rows.with_columns(
            head=pl.when(head != "").then(head_prefix + head),
            tail=pl.when(tail != "").then(tail_prefix + tail),
        )

    def _prefix(self, place: int) -> pl.Expr:
        """Return what stands before a column's ids, if they are unique only within a group."""
        name = self._names[place] if self._table.header else self.roles.of[place]
        group = pl.lit(headers.id_group(name) or name)
        if self._separate_ids and place in self._groups:
            group = pl.col(str(self._groups[place]))
        if not (self._separate_ids or headers.id_group(name)):
            return pl.lit("")
        return group + ":"

    def _title(self, place: int) -> str:
        return repr(self._names[place]) if self._table.header else f"column {place + 1}"

    def _say(self, note: str, level: int = logging.WARNING) -> None:
        if not self._is_quiet:
            self._report.say(self._table.name, note, level)
