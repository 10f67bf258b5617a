"""On a real cluster of two worker processes."""

import contextlib
import json
import os
import socket
import types

import dask.array as da
import numpy as np
import pytest
from distributed import KilledWorker

import cenote
from cenote import nn
from cenote.chunked import cluster, parcels
from cenote.io import images
from cenote.jobs import classify as classifying
from cenote.jobs.results import Results
from tests.chunked.clusters import closed_address, local_cluster
from tests.cli.invoking import invoke
from tests.zoo.classifiers import colour_model, colour_photos


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask"), workers=2) as client:
        yield client


@pytest.fixture
def album(tmp_path):
    """What classifies 40 photos on a cluster, and the rows that it should give."""
    photos, colours = colour_photos(tmp_path / "album", 40)
    options = ["--model", colour_model(tmp_path / "m.onnx"), "-o", tmp_path / "results.jsonl"]
    expected = list(zip(map(str, photos), colours, strict=True))
    return lambda at: invoke("classify", tmp_path / "album", "--scheduler", at, *options), expected


def rows(folder):
    found = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return sorted((row["path"], row["top"][0]["label"]) for row in found)


def test_pooling_across_workers(client, rng):
    x = rng.standard_normal((2, 21, 19, 3), np.float32)
    options = {"kernel": 3, "stride": 2, "padding": 1, "return_indices": True}
    lazy = cenote.max_pool(da.from_array(x, (1, 8, 5, 3)), **options)
    results = client.compute(list(lazy), sync=True)
    for got, wanted in zip(results, cenote.max_pool(x, **options), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_each_worker_compiles_a_model_once_for_one_thread(client, rng):
    def plans(name):
        kept = parcels._kept.get(name)._planner.plans._items
        return [(key[1], id(plan)) for key, plan in kept.items()]

    x = rng.standard_normal((8, 6, 6, 3), np.float32)
    model = cenote.compile(nn.Conv2d(3, 4, 3), x[:1])
    for worker in client.nthreads():
        seen = []
        for _ in range(2):
            x = x + 1
            y = cenote.map_batches(model, da.from_array(x, (2, 6, 6, 3)))
            y = client.compute(y, workers=[worker]).result()
            np.testing.assert_allclose(y, model(x), atol=1e-5)
            seen.append(client.run(plans, model._planner.identity, workers=[worker])[worker])
        assert seen[0] == seen[1]
        assert [threads for threads, _ in seen[0]] == [1]


def test_a_broken_photo_is_named_and_a_rerun_adds_only_that(client, album, tmp_path):
    classify, expected = album
    broken = tmp_path / "album" / "13.png"
    whole = broken.read_bytes()
    broken.write_bytes(b"")
    result = classify(client.scheduler.address)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert str(broken) in result.stderr
    assert rows(tmp_path) == expected[:13] + expected[14:]
    broken.write_bytes(whole)
    assert classify(client.scheduler.address).exit_code == 0
    assert rows(tmp_path) == expected


def on_reading(client, fatal, mishap):
    """Workers call `mishap` before they read the photo `fatal`."""

    def read(photo):
        if photo == fatal:
            mishap()
        return images.read_image(photo)

    client.run(lambda: setattr(classifying, "read_image", read))


def test_a_photo_that_always_kills_its_worker_costs_no_other(client, album, tmp_path):
    def as_the_scheduler_reports_it():  # after four deaths, whose restarts would take long
        raise KilledWorker("task", types.SimpleNamespace(address="a worker"), 3)

    classify, expected = album
    on_reading(client, tmp_path / "album" / "27.png", as_the_scheduler_reports_it)
    result = classify(client.scheduler.address)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "27.png: it kills workers" in result.stderr
    assert rows(tmp_path) == expected[:27] + expected[28:]


def test_with_a_worker_killed_midway_each_photo_is_there_once(client, album, tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)

    classify, expected = album
    on_reading(client, tmp_path / "album" / "27.png", die_once)
    result = classify(client.scheduler.address)
    assert (result.exit_code, result.stderr) == (0, "")
    assert (tmp_path / "died").exists()
    assert rows(tmp_path) == expected


def test_a_workers_own_error_is_passed_on(client):
    with cluster.connect(client.scheduler.address) as connected:
        assert dict(connected.map(divmod, 7, range(1, 30))) == {
            n: divmod(7, n) for n in range(1, 30)
        }
        with pytest.raises(cenote.DeviceError, match="ZeroDivisionError"):
            list(connected.map(divmod, 7, [0]))


def test_a_scheduler_lost_midway_loses_no_result(client, album, tmp_path, monkeypatch):
    classify, expected = album
    add = Results.add
    with contextlib.ExitStack() as stack, monkeypatch.context() as patch:
        doomed = stack.enter_context(local_cluster(tmp_path, workers=1, processes=False))
        patch.setattr(cluster, "AHEAD", 1)
        patch.setattr(Results, "add", lambda *row: (add(*row), stack.close()))
        result = classify(doomed.scheduler.address)
    assert result.exit_code == 1
    assert "lost the Dask scheduler" in result.stderr
    assert rows(tmp_path) == expected[:8]
    assert classify(client.scheduler.address).exit_code == 0
    assert rows(tmp_path) == expected


def test_an_unreachable_scheduler_gets_one_message(album, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    result = album[0](address := closed_address())
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert f"no Dask scheduler answers at {address}" in result.stderr
    assert not (tmp_path / "results.jsonl").exists()


def test_a_server_that_stays_silent_is_not_waited_for(album, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "HANDSHAKE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = album[0](f"tcp://127.0.0.1:{server.getsockname()[1]}")
    assert result.exit_code == 1
    assert "no Dask scheduler answers" in result.stderr


@pytest.mark.parametrize("address", ["", "tcp://127.0.0.1:port", "smoke://127.0.0.1"])
def test_what_is_not_an_address(album, address):
    result = album[0](address)
    assert result.exit_code == 1
    assert "is not an address" in result.stderr
