from cenote.jobs import ceilings


def test_every_thread_of_a_large_server_reads_inside_the_data(monkeypatch):
    calls = []
    monkeypatch.setattr(ceilings, "_seconds", lambda call, *_: calls.append(call) or 1.0)
    monkeypatch.setattr(ceilings, "_READ_BYTES", 1 << 20)
    ceilings.measure(threads=5, footprint=1 << 30)
    readings = [call for call in calls if isinstance(call.kernel, ceilings.Reading)]
    assert len(readings) == 2
    for call in readings:
        assert 0 < call.units * call.arguments["part"] <= call.arguments["data"].size
