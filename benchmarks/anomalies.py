"""Generated tables with five kinds of anomaly. The first four follow ADBench (Han et al. 2022).

The detectors' weights are chosen on these, so that no public table decides them.
"""

import numpy as np

KINDS = "local", "global", "clustered", "dependency", "one value"


def generated(kind, seed, rows=5000):
    """Return a table and its labels. The seed decides the width, the clusters and the columns' shapes."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    width, clusters = random.choice([4, 8, 16, 32]), random.integers(1, 6)
    centres = random.normal(0, 1.5, (clusters, width))
    factors = random.normal(0, 1, (clusters, max(width // 3, 1), width)) / np.sqrt(max(width // 3, 1))
    shares = random.dirichlet(np.full(clusters, 2.0))

    def draw(count, spread=1.0):
        cluster = random.choice(clusters, count, p=shares)
        common = np.einsum("ij,ijk->ik", random.normal(size=(count, factors.shape[1])), factors[cluster])
        return centres[cluster] + spread * (common + random.normal(0, 0.4, (count, width)))

    count = int(rows * random.choice([0.01, 0.03, 0.08]))
    normal = draw(rows - count)
    if kind == "local":
        odd = draw(count, 2.0)
    elif kind == "global":
        odd = random.uniform(1.1 * normal.min(0), 1.1 * normal.max(0), (count, width))
    elif kind == "clustered":
        is_moved = random.permutation(width) < max(width // 3, 2)
        odd = draw(count, 0.3) + is_moved * random.choice([-4, 4], width) * normal.std(0)
    elif kind == "dependency":
        odd = random.permuted(draw(count), axis=0)
    else:
        odd = draw(count := count // 5)
        columns = random.integers(width, size=count)
        odd[np.arange(count), columns] += random.choice([-8, 8], count) * normal.std(0)[columns]
    table = np.vstack([normal, odd])
    # Real columns are skewed, are rounded, or have harmless spikes.
    for column, shape in zip(table.T, random.choice(4, width, p=[0.45, 0.25, 0.2, 0.1]), strict=True):
        if shape == 1:
            column[:] = np.exp(column / 2)
        elif shape == 2:
            column[:] = column.round()
        elif shape == 3:
            column += 0.3 * random.standard_t(1.5, len(table))
    order = random.permutation(len(table))
    return table[order], (order >= len(normal)).astype(int)
