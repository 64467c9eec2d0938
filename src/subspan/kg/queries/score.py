"""Give probabilities to the user's own triples."""

import logging
from typing import Literal, Unpack

import polars as pl

from subspan.kg.io.answers import Answers
from subspan.kg.io.options import SideFiles
from subspan.kg.io.rows import look_up, read_rows
from subspan.kg.io.triples import Triples
from subspan.kg.queries.assume import with_assumptions
from subspan.kg.queries.probability import Question, check_base_rate, warn_of_untrained
from subspan.kg.run import RunLike, open_run
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def score(
    run: RunLike,
    triples: Triples,
    *,
    assume: Triples | None = None,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    evidence: Literal["all", "train"] = "all",
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
    **side_files: Unpack[SideFiles],
) -> pl.DataFrame:
    """Give each of some triples a probability and a verdict.

    A model believes what it trained on, so use `audit` to check the graph's own facts.

    Args:
        run: The run's folder. In Python, also a model.
        triples: A file of the triples to judge. In Python, also a DataFrame or rows.
        assume, negatives, base_rate, evidence, threads, device, on_progress, **side_files: As for
            `predict`.

    Returns:
        A row for each triple, in their order: `head`, `relation`, `tail`, `score`, `probability`,
        `verdict` and `known`. The verdict is whether the probability is above a half, or for claims
        above the relation's threshold. `known_false` marks false and rejected facts, if the run has
        any. The other columns of `triples` follow. One whose name is taken begins with `input_`.

    Raises:
        BadRows: Only some rows are bad. It holds the answers to the others.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/line", model="complex")
        >>> scored = kg.score("runs/line", [("n7", "plus1", "n8"), ("n7", "plus1", "n40")])
        >>> scored["probability"][0] > scored["probability"][1]
        True
    """
    check_base_rate(base_rate)
    trained = open_run(run, device)
    table = read_rows(trained.graph, triples, names_only=True)
    assumed = with_assumptions(
        trained.reviewed().graph, assume, side_files, [*table["head"], *table["tail"]]
    )
    graph = assumed.graph
    rows = look_up(graph, table, triples)
    facts = graph.facts_of(rows.head, rows.relation, rows.tail)
    with machine.using_threads(threads):
        predictor = assumed.applied_to(trained.answering(evidence, on_progress))
        judged = Question(base_rate, negatives).judge(trained, predictor, facts, on_progress)
    warn_of_untrained(graph, facts)
    if learned := int(predictor.evidence.holds(facts).sum()):
        message = "The model was given %s of these, so it believes them. `kg audit` checks those."
        log.info(message, f"{learned:,}")
    answers = graph.labelled(facts).with_columns(**judged._asdict(), known=graph.known.holds(facts))
    if graph.false:
        answers = answers.with_columns(known_false=graph.denied.holds(facts))
    if "others" in table:
        answers = _beside(answers, table["others"].gather(rows.numbers).struct.unnest())
    return rows.answered_by(Answers(answers))


def _beside(answers: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    for column in others:
        name = column.name
        if name.endswith("_label") and name in answers:
            continue
        while name in answers or (name != column.name and name in others) or name == "known_false":
            name = f"input_{name}"
        answers = answers.with_columns(column.alias(name))
    return answers
