# SPDX-License-Identifier: GPL-2.0
"""The GitHub Action and the GitLab example, with these tests in the part of the services."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.timeout(900)

CI = Path(__file__).parents[2] / "ci"
ACTION = yaml.safe_load((CI / "github/action.yml").read_text())
WORKFLOW = yaml.safe_load((CI / "github/workflow.yml").read_text())
JOB = yaml.safe_load((CI / "gitlab/gitlab-ci.yml").read_text())["rdma-tests"]


@pytest.mark.parametrize(
    ("schema", "file"),
    [
        ("github-actions", "github/action.yml"),
        ("github-workflows", "github/workflow.yml"),
        ("gitlab-ci", "gitlab/gitlab-ci.yml"),
    ],
)
def test_the_files_fit_their_schemas(schema, file):
    subprocess.run(["check-jsonschema", "--builtin-schema", schema, CI / file], check=True)


def test_the_steps_pass_shellcheck_and_hold_no_expression():
    steps = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    script = "\n".join([*steps, *JOB["before_script"], *JOB["script"]])
    assert "${{" not in script
    subprocess.run(["shellcheck", "--shell=bash", "-"], input=script, text=True, check=True)


def test_the_action_has_each_option(checkout):
    options = set(re.findall(r"--([a-z-]+)", checkout.run("scripts/run", "--help").stdout))
    inputs = set(ACTION["inputs"]) - {"cmd", "dir", "packages", "kernel", "arch"}
    assert inputs == options - {"terminal", "prepare"}


class Runner:
    """A project with rust_rxe as a submodule, on a CI service's machine.

    The real root is gigabytes, so the steps that pack and unpack one get a small one instead.
    """

    def __init__(self, checkout, module):
        self._checkout, self.folder = checkout, checkout.path.parent
        self.project, self.temp = self.folder / "project", self.folder / "temp"
        self.small_root = self.folder / "small/root"
        self._variables = {"MODULE": module, "CI": "true"}
        for folder in (self.project, self.temp, self.small_root):
            folder.mkdir(parents=True)
        shutil.move(checkout.path, self.project / "rust_rxe")
        checkout.path = self.project
        (self.project / "run-tests").write_text('#!/bin/sh\necho "$CI" >ran\nexit 3\n')
        (self.project / "run-tests").chmod(0o755)
        subprocess.run(["chown", "-R", "4242:4242", self.project, self.temp], check=True)
        (self.small_root / "private").write_text("kept")
        os.chown(self.small_root / "private", 7, 8)
        (self.small_root / "private").chmod(0o4700)

    def run(self, script, variables):
        variables = self._variables | variables
        if re.search(r'/cache"? (save|restore)', script):
            variables["RUST_RXE_CACHE"] = self.small_root.parent
        settings = (f"{name}={value}" for name, value in variables.items())
        return self._checkout.run("env", *settings, "bash", "-eo", "pipefail", "-c", script)

    def forget(self):
        """Becomes the machine of the next job."""
        shutil.rmtree(self.small_root.parent)
        shutil.rmtree(self.project / "rust_rxe/results")
        for path in self.temp.glob("*/"):
            shutil.rmtree(path)

    def assert_restored(self):
        found = (self.small_root / "private").stat()
        assert (found.st_uid, found.st_gid, found.st_mode & 0o7777) == (7, 8, 0o4700)


def run_action(runner, inputs, stored):
    """Returns the names of the steps that ran, and the result of the last."""
    assert set(inputs) <= set(ACTION["inputs"])
    known = {"runner.temp": runner.temp, "steps.fetch.outputs.cache-hit": ""}
    for name, details in ACTION["inputs"].items():
        known[f"inputs.{name}"] = inputs.get(name, details.get("default", ""))

    def expand(values):
        return {
            name: re.sub(r"\$\{\{ (\S+) \}\}", lambda match: str(known[match[1]]), text)
            for name, text in values.items()
        }

    output, ran = runner.temp / "output", []
    service = {
        "GITHUB_ACTION_PATH": runner.project / "rust_rxe/tools/ci/github",
        "GITHUB_OUTPUT": output,
        "RUNNER_TEMP": runner.temp,
    }
    for step in ACTION["runs"]["steps"]:
        if "if" in step and known[step["if"].removesuffix(" != 'true'")] == "true":
            continue
        ran.append(step["name"])
        if "run" in step:
            output.unlink(missing_ok=True)
            result = runner.run(step["run"], service | expand(step.get("env", {})))
            if result.returncode != 0:
                break
            for line in output.read_text().splitlines() if output.exists() else ():
                name, value = line.split("=", 1)
                known[f"steps.{step['id']}.outputs.{name}"] = value
            continue
        cache = expand(step["with"])
        entry = stored / cache["key"]
        if step["uses"].startswith("actions/cache/save@"):
            subprocess.run(["cp", "-aT", cache["path"], entry], check=True)
        elif entry.exists():
            subprocess.run(["cp", "-aT", entry, cache["path"]], check=True)
            known["steps.fetch.outputs.cache-hit"] = "true"
    return ran, result


def test_the_action_runs_the_example_and_then_uses_its_cache(users_checkout, module, tmp_path):
    runner = Runner(users_checkout, module)
    _, action, upload = WORKFLOW["jobs"]["test"]["steps"]
    assert (runner.project / action["uses"] / "action.yml").exists()

    ran, result = run_action(runner, action["with"] | {"env": "CI"}, tmp_path)

    assert len(ran) == len(ACTION["runs"]["steps"]) and result.returncode == 3, result.stderr
    assert (runner.project / "ran").read_text() == "true\n"
    assert (runner.project / upload["with"]["path"] / "kernel.log").exists()

    runner.forget()
    ran, result = run_action(runner, action["with"] | {"hosts": "$(touch code)"}, tmp_path)

    assert "Pack the cache" not in ran and "not '$(touch code)'" in result.stderr, result.stderr
    runner.assert_restored()


def test_the_gitlab_job_runs_and_then_uses_its_cache(users_checkout, module):
    runner = Runner(users_checkout, module)
    variables = JOB["variables"] | {"CI_PROJECT_DIR": runner.project}
    # In GitLab's container the job is root's.
    install, *set_up = JOB["before_script"]
    subprocess.run(install, shell=True, check=True)

    def run_before_script():
        for line in set_up:
            result = runner.run(line, variables)
            assert result.returncode == 0, result.stderr
        return result

    assert "Packing" in run_before_script().stderr
    assert (runner.project / JOB["cache"]["paths"][0] / "root.tar.zst").exists()
    runner.forget()
    assert "Packing" not in run_before_script().stderr
    runner.assert_restored()

    result = runner.run("\n".join(JOB["script"]), variables)

    assert "] Error 3" in result.stderr and result.stdout == "", result.stderr
    assert (runner.project / "ran").read_text() == "true\n"
    assert (runner.project / JOB["artifacts"]["paths"][0] / "kernel.log").exists()


def test_the_key_follows_what_the_root_and_the_module_are_made_from(checkout):
    def key(*variables):
        return checkout.run("env", *variables, "tools/ci/cache", "key").stdout

    first = key()
    assert re.fullmatch(r"rust_rxe-\w+\n", first) and key() == first
    variables = "PACKAGES=jq KERNEL=6.18 VM_ARCH=arm64 RUN_PROVIDER=rust_rxe RUN_PCAP=a.pcap"
    others = {key(variable) for variable in variables.split()}
    (checkout.path / "rust_rxe/rust_rxe.rs").write_text("")
    assert len({first, key(), *others}) == 7
