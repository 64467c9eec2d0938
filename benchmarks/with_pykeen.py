"""Train TransE with PyKEEN for peers.py, and time its own ranking of every tenth test fact.

The recipe is PyKEEN's nearest to subspan's: L1, the self-adversarial loss, and entities of free length.
"""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import NSSALoss
from pykeen.models import TransE
from pykeen.training import SLCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory

folder, epochs = Path(sys.argv[1]), int(sys.argv[2])
graph = np.load(folder / "graph.npz")
train, valid, test = (torch.from_numpy(graph[split]) for split in ("train", "valid", "test"))
facts = CoreTriplesFactory.create(train, int(graph["entities"]), int(graph["relations"]))
small = {f"{table}_initializer": lambda x: torch.nn.init.normal_(x, std=0.01) for table in ("entity", "relation")}
model = TransE(
    triples_factory=facts, embedding_dim=200, loss=NSSALoss(margin=6), entity_constrainer=None, random_seed=0, **small
)
seconds = []


class Record(TrainingCallback):
    """Notes each epoch's time and saves its vectors."""

    start = 0.0

    def pre_batch(self, **_):
        self.start = self.start or time.perf_counter()

    def post_epoch(self, epoch, *_, **__):
        seconds.append(time.perf_counter() - self.start)
        entities, relations = (r[0]().detach() for r in (model.entity_representations, model.relation_representations))
        np.savez(folder / f"epoch-{epoch}", entities=entities, relations=torch.cat([relations, -relations]))
        self.start = 0.0


logging.disable(logging.WARNING)
loop = SLCWATrainingLoop(
    model=model,
    triples_factory=facts,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.002),
    negative_sampler_kwargs={"num_negs_per_pos": 25},
    automatic_memory_optimization=False,
)
loop.train(facts, num_epochs=epochs, batch_size=1024, callbacks=Record(), use_tqdm=False, pin_memory=False)
start = time.perf_counter()
ranks = RankBasedEvaluator().evaluate(
    model, test[::10], batch_size=4, additional_filter_triples=[train, valid, test], use_tqdm=False
)  # 4 is its fastest batch size on a CPU
ranked = {"rank_seconds": 10 * (time.perf_counter() - start), "tenth_mrr": ranks.get_metric("both.realistic.mrr")}
print(json.dumps({"epoch_seconds": seconds, "norm": 1, **ranked}))
