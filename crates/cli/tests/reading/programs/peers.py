"""The other side of `push`: Pyroscope's own client, and OpenTelemetry's own generated classes."""

import gzip
import importlib
import json
import sys
import time
import uuid
from pathlib import Path
from typing import Any


def run_pyroscope_client(url: str) -> None:
    pyroscope = importlib.import_module("pyroscope")
    pyroscope.configure(
        application_name="shop",
        server_address=url,
        tags={"env": "test"},
        basic_auth_username="user",
        basic_auth_password="secret",
        tenant_id="team",
    )
    while time.thread_time() < 0.5:
        pass
    pyroscope.shutdown()


def fields(message: bytes) -> dict[int, list[Any]]:
    """A protocol buffer's fields by number. Pyroscope publishes no classes for Python."""
    empty = importlib.import_module("google.protobuf.empty_pb2").Empty.FromString(message)
    found: dict[int, list[Any]] = {}
    for field in importlib.import_module("google.protobuf.unknown_fields").UnknownFieldSet(empty):
        found.setdefault(field.field_number, []).append(field.data)
    return found


def read_pyroscope(path: Path) -> dict[str, Any]:
    """Also leaves the pprof profile in PATH.pprof."""
    request = fields(gzip.decompress(path.read_bytes()))
    [series] = map(fields, request[1])
    [sample] = map(fields, series[2])
    uuid.UUID(sample[2][0].decode())
    path.with_suffix(".pprof").write_bytes(sample[1][0])
    profile = fields(sample[1][0])
    types = map(fields, [*profile[1], *profile[11]])
    return {
        "fields": [sorted(request), sorted(series), sorted(sample)],
        "labels": {label[1][0].decode(): label[2][0].decode() for label in map(fields, series[1])},
        "types": [[profile[6][kind[n][0]].decode() for n in (1, 2)] for kind in types],
        "samples": len(profile[2]),
        "bytes": len(sample[1][0]),
        "time_ns": profile[9][0],
    }


def read_otlp(path: Path) -> dict[str, Any]:
    module = "opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2"
    classes = importlib.import_module(module)
    request = classes.ExportProfilesServiceRequest.FromString(gzip.decompress(path.read_bytes()))
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the definition"

    tables = request.dictionary
    strings = tables.string_table
    assert strings[0] == "" and len(set(strings)) == len(strings) and len(tables.link_table) == 1
    for name in ["mapping", "location", "function", "attribute", "stack"]:
        items = [item.SerializeToString() for item in getattr(tables, f"{name}_table")]
        assert items[0] == b"" and len(set(items)) == len(items), name

    def frames(stack: int) -> str:
        locations = [tables.location_table[at] for at in tables.stack_table[stack].location_indices]
        functions = [tables.function_table[line.function_index] for at in locations for line in at.lines]
        return ";".join(strings[function.name_strindex] for function in reversed(functions))

    def labels(indices: list[int]) -> dict[str, str]:
        pairs = [tables.attribute_table[index] for index in indices]
        found = {strings[pair.key_strindex]: pair.value.string_value for pair in pairs}
        assert len(found) == len(pairs), "a key is repeated"
        return found

    [resource] = request.resource_profiles
    profiles = resource.scope_profiles[0].profiles
    assert len({profile.profile_id for profile in profiles}) == len(profiles)
    profile = profiles[0]
    assert len(profile.profile_id) == 16
    kinds = [profile.sample_type, profile.period_type]
    types = [strings[index] for kind in kinds for index in (kind.type_strindex, kind.unit_strindex)]
    unit_ns = profile.period if types[1] == "count" else 1
    return {
        "resource": {pair.key: pair.value.string_value for pair in resource.resource.attributes},
        "type": ":".join(types),
        "totals": {strings[p.sample_type.type_strindex]: sum(sum(s.values) for s in p.samples) for p in profiles},
        "period": profile.period,
        "time_ns": profile.time_unix_nano,
        "duration_ns": profile.duration_nano,
        "samples": [
            {"stack": frames(s.stack_index), "labels": labels(s.attribute_indices), "ns": sum(s.values) * unit_ns}
            for s in profile.samples
        ],
    }


if sys.argv[1] == "client":
    run_pyroscope_client(sys.argv[2])
else:
    read = {"pyroscope": read_pyroscope, "otlp": read_otlp}[sys.argv[1]]
    for argument in sys.argv[2:]:
        print(json.dumps(read(Path(argument))))
