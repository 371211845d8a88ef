"""Plays `gcloud` and one project, whose state is the file `cloud.json` beside this script.

It opens no socket. Its flags and error texts are those of the Google Cloud CLI 528, and
flex-start's are from Google's documentation.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

STATE = Path(__file__).with_name("cloud.json")
FLAGS = {
    ("firewall-rules", "create"): "description network direction allow source-ranges target-tags",
    ("instances", "create"): """zone machine-type confidential-compute-type image-project
        image-family boot-disk-size boot-disk-type provisioning-model maintenance-policy
        max-run-duration instance-termination-action service-account scopes network subnet tags
        metadata metadata-from-file description request-valid-for-duration
        reservation-affinity""",
    ("operations", "list"): "zones filter",
}
SWITCHES = ["shielded-secure-boot", "no-restart-on-failure", "quiet", "async"]


def parse(kind, verb):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    if verb != "list":
        parser.add_argument("name")
    parser.add_argument("--project", required=True)
    parser.add_argument("--format", choices=["json"], required=True)
    for flag in FLAGS.get((kind, verb), "" if kind == "firewall-rules" else "zone").split():
        parser.add_argument(f"--{flag}", required=flag == "zone")
    for switch in SWITCHES:
        parser.add_argument(f"--{switch}", action="store_true")
    return parser.parse_args(sys.argv[4:])


def act(cloud, kind, verb, given):
    if verb == "list":
        return cloud["operations"]
    if kind == "operations":
        answer = cloud["queue"].pop(0) if len(cloud["queue"]) > 1 else cloud["queue"][0]
        if answer["status"] == "DONE":
            for vm in cloud["instances"].values():
                vm["status"] = cloud["status"]
        return answer
    scope = "global/firewalls" if kind == "firewall-rules" else f"zones/{given.zone}/{kind}"
    path, things = f"projects/{given.project}/{scope}/{given.name}", cloud[kind]
    if verb == "create":
        if path in things:
            raise LookupError(f"The resource '{path}' already exists")
        things[path] = vars(given)
        if kind == "instances":
            start_vm(cloud, path, given)
        if getattr(given, "async"):
            things[path]["status"] = "PENDING"
            return [{"name": "operation-1", "id": "9", "targetId": "42", "status": "RUNNING"}]
        return [things[path]]
    if path not in things:
        raise LookupError(f"The resource '{path}' was not found")
    if verb == "describe":
        return things[path]
    if kind not in cloud["undeletable"]:
        del things[path]
        if kind == "instances" and not cloud["disk_outlives_vm"]:
            cloud["disks"].pop(path.replace("/instances/", "/disks/"))
    return []


def start_vm(cloud, path, given):
    vm = cloud["instances"][path]
    interface = {"accessConfigs": [{"natIP": cloud["address"]}]}
    vm |= {"id": "42", "status": cloud["status"], "networkInterfaces": [interface]}
    if given.metadata_from_file:
        file = Path(given.metadata_from_file.partition("=")[2])
        vm["secret"] = [file.read_text(), file.stat().st_mode & 0o777]
    cloud["disks"][path.replace("/instances/", "/disks/")] = {}


def main():
    assert sys.argv[1] == "compute"
    # Without these, the real one would ask the metadata server who it is.
    assert os.environ["CLOUDSDK_CORE_CHECK_GCE_METADATA"] == "false"
    assert os.environ["CLOUDSDK_METRICS_ENVIRONMENT"]
    kind, verb = sys.argv[2:4]
    given, cloud, step = parse(kind, verb), json.loads(STATE.read_text()), f"{kind} {verb}"
    cloud["calls"].append(sys.argv[1:])
    if step == cloud["slow_step"]:
        STATE.with_name("began").touch()
        while not STATE.with_name("go on").exists():
            time.sleep(0.02)
    error = cloud["errors"].get(step) or cloud["errors"].get("*")
    try:
        if not error or cloud["acts_despite_error"]:
            print(json.dumps(act(cloud, kind, verb, given)))
    except LookupError as problem:
        error = f"Could not fetch resource:\n - {problem}\n"
    STATE.with_suffix(".new").write_text(json.dumps(cloud))
    STATE.with_suffix(".new").replace(STATE)
    if error:
        sys.exit(f"WARNING: Your disk is small.\nERROR: (gcloud.compute.{kind}.{verb}) {error}")


if __name__ == "__main__":
    main()
