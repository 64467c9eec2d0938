"""Turn a table's cells into rows of facts, according to the roles of its columns."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from subspan.kg.io import denials, headers
from subspan.kg.io.options import ReadReport
from subspan.kg.io.roles import PARTS, ColumnOptions, ambiguous_columns, role_option
from subspan.runtime.errors import InputError, listed
from subspan.tables.delimited import DelimitedTable
from subspan.tables.numbers import FIGURES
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
        table.joined = roles.places("qualifier", "list")
        self._group_of_id = pl.DataFrame(schema={"id": pl.String, "group": pl.String})

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of `line`, `head`, `relation`, `tail`, `is_false`, `problem` and `time`."""
        roles = self.roles
        used = [place for place, role in roles.of.items() if role != "ignore"]
        wanted = {*used, *self._unused, *self._groups.values(), *roles.must_be_figures}
        is_text = isinstance(self._table, DelimitedTable)
        places = sorted(wanted | {0} if is_text else wanted)  # column 0 shows comments
        is_first = True
        for block in self._table.blocks(places):
            if not block.height:
                continue
            block.columns = ["line", "problem", *map(str, places)]
            if is_first:
                self._confirm_roles(block.head(_SAMPLE))
                is_first = False
            if is_text:
                self._warn_of_comment(block)
            advice = ". Put quotes round a name that holds the separator." if is_text else "."
            time = pl.coalesce(*map(str, roles.places("time")), pl.lit(""))
            block = block.with_columns(pl.col("problem") + advice, time=time)
            self._check_unused(block)
            is_wide = roles.places("tails", "list")
            yield self._facts_by_cell(block) if is_wide else self._facts_by_row(block)
        self._report.titles += self._table.titles
        self._warn_of_shared_ids()
        for place in self._unused:
            if self._bits[place] == {"0", "1"}:
                self._warn_of_denials(place, "only 0 and 1")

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
            if role not in ("ignore", "tails", "list")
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
            head=self._entities(head),
            relation=relations[0] if relations else pl.lit(str(roles.relation)),
            tail=self._entities(tail),
        )
        return denials.without_not(rows)

    def _facts_by_cell(self, block: pl.DataFrame) -> pl.DataFrame:
        """Read a wide table, which has one fact in each filled cell."""
        (head,) = self.roles.places("head")
        block = self._with_is_false(block).with_columns(head=self._entities(head))
        tail = pl.col("tail")
        # A malformed row is reported once. An empty cell is skipped.
        is_bad = pl.col("problem").is_not_null()
        columns = ["line", "head", "is_false", "problem", "time"]
        parts = [block.filter(is_bad).select(*columns, relation=pl.lit("?"), tail=pl.lit("?"))]
        for place in self.roles.places("tails", "list"):
            relation = pl.lit(self._names[place].strip())
            rows = block.filter(~is_bad).select(*columns, relation=relation, tail=str(place))
            if self.roles.of[place] == "list":
                items = tail.str.replace_all(r"\s*[;|,]\s*", "|").str.split("|")
                rows = rows.with_columns(items).explode("tail")
            rows = rows.filter(tail != "")
            parts.append(rows.with_columns(tail=self._entities(place, tail)))
        return pl.concat(parts).sort("line", maintain_order=True)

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

    def _entities(self, place: int, cells: pl.Expr | None = None) -> pl.Expr:
        """Return a column's names. Ids that are unique only within a group get it as a prefix."""
        cells = pl.col(str(place)) if cells is None else cells
        name = self._names[place] if self._table.header else self.roles.of[place]
        group = pl.lit(headers.id_group(name) or name)
        if self._separate_ids and place in self._groups:
            group = pl.col(str(self._groups[place]))
        if not (self._separate_ids or headers.id_group(name)):
            return cells
        return pl.when(cells != "").then(pl.concat_str(group, cells, separator=":"))

    def _title(self, place: int) -> str:
        return repr(self._names[place]) if self._table.header else f"column {place + 1}"

    def _say(self, note: str, level: int = logging.WARNING) -> None:
        if not self._is_quiet:
            self._report.say(self._table.name, note, level)
