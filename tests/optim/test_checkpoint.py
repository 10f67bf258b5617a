from pathlib import Path

import numpy as np
import pytest

import cenote
from cenote import ArgumentError, FileError, nn, optim
from tests.gradients import normal

# Written by the first release, after two steps. Never regenerate it: it must open for ever.
STORED = Path(__file__).with_name("checkpoint_v1.safetensors")
X, LABELS = normal(4, 3, 3, 2).astype(np.float32), np.array([0, 1, 1, 0])


def new_run(seed, width=3, kind=optim.AdamW):
    cenote.manual_seed(seed)
    net = nn.Sequential(
        *(nn.Conv2d(2, width, 2, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.3)),
        *(nn.Flatten(), nn.Linear(4 * width, 2)),
    )
    optimizer = kind(net.parameters(), lr=0.01 * (1 + seed))
    return net, optimizer, optim.CosineAnnealingLR(optimizer, 10)


def train(run, steps):
    net, optimizer, schedule = run
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.cross_entropy(net(X), LABELS)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def contents(run):
    return [x.numpy().tobytes() for x in run[0].state_dict().values()], run[2].get_last_lr()


def test_resumes_bit_for_bit(tmp_path):
    run = new_run(0)
    train(run, 2)
    cenote.save_checkpoint(tmp_path / "run", *run, extra={"epoch": np.int64(2)})
    expected = train(run, 3)
    resumed = new_run(1)
    train(resumed, 1)
    assert cenote.load_checkpoint(tmp_path / "run", *resumed) == {"epoch": 2}
    assert train(resumed, 3) == expected
    assert contents(resumed) == contents(run)


def test_a_plateau_is_remembered(tmp_path):
    runs = [new_run(0)[:2] for _ in range(2)]
    before, after = (optim.ReduceLROnPlateau(optimizer, patience=1) for _, optimizer in runs)
    before.step(1), before.step(2)
    cenote.save_checkpoint(tmp_path / "run", *runs[0], before)
    cenote.load_checkpoint(tmp_path / "run", *runs[1], after)
    after.step(1.5)
    assert after.get_last_lr() == [pytest.approx(0.001)]


def test_the_first_releases_checkpoint_opens():
    run = new_run(1)
    extra = cenote.load_checkpoint(STORED, *run)
    assert run[0][0].weight.tolist() == new_run(2)[0].load(STORED)[0].weight.tolist()
    cenote.load_checkpoint(STORED, *run)
    assert train(run, 3) == pytest.approx(extra["next_losses"], rel=1e-4)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: new_run(1, width=4), r"0.weight is \(3, 2, 2, 2\), not \(4, 2, 2, 2\)"),
        (lambda: new_run(1, kind=optim.SGD), "saved from AdamW, not SGD"),
    ],
)
def test_another_runs_checkpoint_changes_nothing(other, message):
    run = other()
    before = contents(run)
    with pytest.raises(FileError, match=message):
        cenote.load_checkpoint(STORED, *run)
    assert contents(run) == before


def test_mismatched_pieces(tmp_path):
    net, optimizer, schedule = new_run(0)
    net.save(tmp_path / "weights")
    with pytest.raises(FileError, match="weights alone"):
        cenote.load_checkpoint(tmp_path / "weights", net, optimizer)
    with pytest.raises(FileError, match="schedule=CosineAnnealingLR, not None"):
        cenote.load_checkpoint(STORED, net, optimizer)
    with pytest.raises(FileError, match=r"differ in 0\.weight"):
        cenote.load_checkpoint(STORED, net, optim.AdamW(net[-1].parameters()), schedule)
    with pytest.raises(ArgumentError, match="not in the module"):
        cenote.save_checkpoint(tmp_path / "run", net[-1], optimizer)
    with pytest.raises(ArgumentError, match="extra holds a set"):
        cenote.save_checkpoint(tmp_path / "run", net, optimizer, extra={"seen": {1}})


def test_an_interrupted_save_leaves_the_previous_file(tmp_path, monkeypatch):
    def interrupted(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    path, run = tmp_path / "run", new_run(0)
    cenote.save_checkpoint(path, *run)
    before = path.read_bytes()
    monkeypatch.setattr("safetensors.numpy.save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cenote.save_checkpoint(path, *run)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
