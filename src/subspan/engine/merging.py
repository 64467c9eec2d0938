"""End a round under an outer rule: merge the workers' moves, or undo a round that diverged."""

from subspan.engine.checkpoints import Checkpoints
from subspan.engine.growth import Growth
from subspan.engine.position import Position
from subspan.engine.task import Task
from subspan.optim.updater import Updater, start_afresh
from subspan.outer.rounds import Rounds
from subspan.outer.settings import OuterSettings


class Merging:
    """The Trainer's work around each round. A lone worker without an outer rule needs none."""

    def __init__(
        self,
        task: Task,
        settings: OuterSettings,
        growth: Growth,
        updater: Updater,
        checkpoints: Checkpoints,
    ) -> None:
        self.rounds = Rounds(task.shared, settings, task.group)
        self._growth = growth
        self._task = task
        self._scaling = task.group.size**settings.scaling
        self._updater = updater
        self._checkpoints = checkpoints

    def begin_round(self) -> None:
        """Set the round's learning rate."""
        self._updater.boost = self._scaling * self._growth.factor
        self._growth.begin_round()

    def sync_merge(
        self, at: Position, steps: int, losses: list[list[float]], examples: int
    ) -> None:
        """Merge a round that counts as that many steps. `losses` has a list for each worker."""
        every = [loss for own in losses for loss in own]
        at.loss_sum += sum(map(sum, losses)) * (steps / len(every))
        record = self.rounds.end(self._task.samples, examples)  # sync
        means = [sum(own) / len(own) if own else None for own in losses]
        self._checkpoints.log(
            event="outer", step=at.step, epoch=at.epoch, worker_losses=means, **record
        )
        at.train_seconds += record["seconds"]
        self._growth.keep_round(every)

    def undo(self, at: Position, steps: int) -> None:
        """Go back to the start of a round that counts as that many steps."""
        at.loss_sum += steps * self._growth.limit  # so that the epoch does not seem a good one
        self._checkpoints.log(event="undone", step=at.step, epoch=at.epoch)
        self.rounds.undo()
        self._growth.undo_round()
        start_afresh(self._updater)  # its momentum leads the same way again
