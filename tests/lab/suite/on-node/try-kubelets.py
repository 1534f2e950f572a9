#!/usr/bin/env python3
"""Runs in a guest whose kubelet is stopped. Each line of input is a config and flags, as JSON. A real kubelet is
started on them, and a line of output says whether it came all the way up."""

import glob
import json
import os
import selectors
import subprocess
import sys
import time

HOME = "/opt/trial"
ARGUMENTS = [
    "--kubeconfig=/etc/kubernetes/kubelet.conf",
    f"--config={HOME}/config.json",
    "--container-runtime-endpoint=unix:///run/containerd/containerd.sock",
]
CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
}
# The last steps of the two halves of its start, which run side by side.
UP = [b"Starting Kubelet Plugin Manager", b"Starting kubelet main sync loop"]
PATIENCE = 240


def provider(name="login", **changes):
    whole = {
        "name": name,
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "matchImages": ["*.lab.invalid"],
        "defaultCacheDuration": "1m",
    }
    return {key: value for key, value in {**whole, **changes}.items() if value is not None}


def lay_out():
    """What the configs name."""
    for directory in ["bin", "empty", "conf.d", "/sys/fs/cgroup/trial.slice"]:
        os.makedirs(directory, exist_ok=True)
    with open("/sys/fs/cgroup/cgroup.subtree_control", "w") as file:
        file.write("+cpu +cpuset +memory +hugetlb +pids")
    files = {"junk": "junk\n", "bin/login": "#!/bin/sh\n", "bin/plain": "#!/bin/sh\n"}
    for name, providers in {
        "good": [provider()],
        "none": [],
        "absent": [provider("absent")],
        "plain": [provider("plain")],
        "slash": [provider("../bin/login")],
        "no-version": [provider(apiVersion=None)],
        "odd-version": [provider(apiVersion="v2")],
        "no-images": [provider(matchImages=[])],
        "no-cache": [provider(defaultCacheDuration=None)],
        "odd-cache": [provider(defaultCacheDuration="1d")],
        "odd-field": [provider(colour="red")],
        "twice": [provider(), provider()],
    }.items():
        document = {"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": providers}
        files[f"{name}.json"] = json.dumps(document)
    for name, text in files.items():
        with open(name, "w") as file:
            file.write(text)
    os.chmod("bin/login", 0o755)


def forget():
    for saved in glob.glob("/var/lib/kubelet/*_manager_state"):
        os.remove(saved)


def reason(output):
    lines = output.decode(errors="replace").splitlines()
    last_words = ["panic:", "command failed", "Error:", "Failed to start", "Failed to listen", "Failed to register CRI"]
    return next((line for line in lines if any(word in line for word in last_words)), "".join(lines[-1:]))[:700]


def start(trial):
    forget()
    with open("config.json", "w") as file:
        json.dump({**CONFIG, **trial["config"]}, file)
    kubelet = subprocess.Popen(
        ["kubelet", *ARGUMENTS, *trial["flags"]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # Collecting garbage is a large part of a start under emulation.
        env={**os.environ, "GOGC": "800"},
    )
    output, is_up, exited, deadline = b"", False, False, time.monotonic() + PATIENCE
    with selectors.DefaultSelector() as selector, kubelet:
        selector.register(kubelet.stdout, selectors.EVENT_READ)
        while not exited and (left := deadline - time.monotonic()) > 0 and selector.select(left):
            more = os.read(kubelet.stdout.fileno(), 1 << 16)
            output, exited = output + more, not more
            if not is_up and all(step in output for step in UP):
                is_up, deadline = True, time.monotonic() + 1
        kubelet.kill()
    if is_up and not exited:
        return {"rejection": None, "late": False}
    rejection = reason(output) if exited else f"did not come up in {PATIENCE} s"
    return {"rejection": rejection, "late": b"Started kubelet" in output or not exited}


os.makedirs(HOME, exist_ok=True)
os.chdir(HOME)
lay_out()
try:
    for line in sys.stdin:
        print(json.dumps(start(json.loads(line))), flush=True)
finally:
    forget()
