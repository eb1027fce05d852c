"""Labels the XLA ops in a CPU trace with their name scope, as XLA's op names are opaque.

For a GPU, the profiler shows the scopes itself.
"""

import re

from tensorflow.compiler.xla.service.hlo_pb2 import HloProto
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XPlane, XSpace

SCOPES = ("recurrence", "output", "update")
SCOPE_PATTERN = re.compile(rf"(?:^|/)({'|'.join(SCOPES)})(?:_\d+)?/")


def label_trace_ops(trace: bytes) -> bytes:
    space = XSpace.FromString(trace)
    planes = {plane.name: plane for plane in space.planes}
    scopes, host = _find_op_scopes(planes.get("/host:metadata", XPlane())), planes["/host:CPU"]
    first_id = max(host.event_metadata, default=0) + 1
    scope_ids = {scope: scope_id for scope_id, scope in enumerate(SCOPES, first_id)}
    for scope, scope_id in scope_ids.items():
        host.event_metadata[scope_id].id, host.event_metadata[scope_id].name = scope_id, scope
    program_keys = {key for key, stat in host.stat_metadata.items() if stat.name == "program_id"}
    for event in (event for line in host.lines for event in line.events):
        op = host.event_metadata[event.metadata_id].name
        for stat in event.stats:
            if stat.metadata_id in program_keys and (stat.int64_value, op) in scopes:
                event.metadata_id = scope_ids[scopes[stat.int64_value, op]]
    return space.SerializeToString()


def _find_op_scopes(programs: XPlane) -> dict[tuple[int, str], str]:
    """Maps a program id and an op name to a scope. A fused op has the scope of its result."""
    stats = (stat for program in programs.event_metadata.values() for stat in program.stats)
    protos = (HloProto.FromString(stat.bytes_value) for stat in stats if stat.bytes_value)
    return {
        (proto.hlo_module.id, op.name): match[1]
        for proto in protos
        for computation in proto.hlo_module.computations
        for op in computation.instructions
        if (match := SCOPE_PATTERN.search(op.metadata.op_name))
    }
