"""Validates TF_CONFIG before TensorFlow reads it, which would hang or fail without naming it."""

import json
import os
import re
from typing import NamedTuple

from tfcap.errors import UserError

JOBS = ("chief", "worker")
EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Membership(NamedTuple):
    rank: int  # 0 is the chief
    size: int
    address: str


def read_membership() -> Membership | None:
    """Returns this process's rank in the cluster, or None if it is the only worker."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (jobs := config.get("cluster")):
            return None
        task = config["task"]["type"], int(config["task"]["index"])
        addresses = {
            (job, index): address for job in JOBS for index, address in enumerate(jobs.get(job, []))
        }
        if unknown_jobs := jobs.keys() - JOBS:
            problem = f"has the job {min(unknown_jobs)}, but tfcap uses only chief and worker"
        elif ("chief", 1) in addresses:
            problem = "has more than one chief"
        elif not all(re.fullmatch(r".+:\d+", address) for address in addresses.values()):
            problem = "needs a list of HOST:PORT for each job"
        elif len(set(addresses.values())) < len(addresses):
            problem = "lists an address twice"
        elif task not in addresses:
            problem = f"names the task {task[0]} {task[1]}, which its cluster does not have"
        else:
            membership = Membership(list(addresses).index(task), len(addresses), addresses[task])
            return membership if membership.size > 1 else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"cannot be read ({error!r})"
    raise UserError(f"TF_CONFIG {problem}. It should look like {EXAMPLE}")
