"""The script's own logic runs against a stand-in that starts at once; the last tests use the real server."""

import hashlib
import io
import os
import platform
import shutil
import signal
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from tests.documents.search.elasticsearch.proxy import Proxy
from tests.support.search_server import ROOT, free_port, open_folder

ARCHIVE = f"elasticsearch-7.17.29-linux-{platform.machine()}.tar.gz"
# In Perl, since root's server runs as a user who may not reach our Python.
STAND_IN = r"""#!/usr/bin/env perl
use IO::Socket::INET;
die "no heap\n" if $ENV{ES_JAVA_OPTS} eq "die";
open my $file, "<", "$ENV{ES_PATH_CONF}/elasticsearch.yml" or die $!;
my ($port) = join("", <$file>) =~ /http.port: (\d+)/;
my ($name) = "@ARGV" =~ /node.name=(\S+)/;
$name = "another" if $ENV{ES_JAVA_OPTS} eq "stranger";
print STDERR "user $< with @{[sort keys %ENV]}\n";
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 5, ReuseAddr => 1) or die $!;
while (my $client = $listener->accept) {
    while (<$client>) { last unless /\S/ }
    print $client "HTTP/1.0 200 OK\r\n\r\n$name\n";
}
"""
FILES = {"bin/elasticsearch": STAND_IN, "jdk/bin/java": "", "config/jvm.options": "", "config/log4j2.properties": ""}
FILES |= {f"modules/{name}/a.jar": "" for name in ("ingest-geoip", "x-pack-security", "x-pack-ml")}


class Project:
    """A copy of sh/ with no server yet, and a mirror of its own on loopback."""

    def __init__(self, mirror):
        self.folder, self.port, self.mirror = open_folder(), free_port(), mirror
        self.state = self.folder / f".runtime/search-{self.port}"
        self.variables = {"PATH": os.environ["PATH"], "ES_PORT": self.port, "ES_DOWNLOAD_URL": mirror.address}
        shutil.copytree(ROOT / "sh", self.folder / "sh")
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, text in FILES.items():
                member = tarfile.TarInfo(f"elasticsearch-7.17.29/{name}")
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.sha512(packed.getvalue()).hexdigest()
        self.files = {f"/{ARCHIVE}": packed.getvalue(), f"/{ARCHIVE}.sha512": f"{digest}  {ARCHIVE}\n".encode()}
        mirror.answer = lambda request: (
            (200, self.files[request.target]) if request.target in self.files else (404, b"")
        )

    def run(self, *arguments, status=0, **variables):
        environment = {name: str(value) for name, value in (self.variables | variables).items()}
        command = ["bash", "sh/start_elasticsearch.sh", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr


def server_of(folder):
    (record,) = folder.rglob("*.pid")
    return psutil.Process(int(record.read_text().split()[0]))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def project():
    with Proxy() as mirror:
        project = Project(mirror)
        yield project
    project.run("stop")
    shutil.rmtree(project.folder)


def test_it_downloads_once_starts_once_and_stops(project):
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda _: project.run(ES_PASS="planted"), range(2)))
    assert sorted("already running" in output for output in outputs) == [False, True]
    assert [request.target for request in project.mirror.seen] == [f"/{ARCHIVE}.sha512", f"/{ARCHIVE}"]
    log = (project.state / "server.log").read_text()
    assert log.startswith("user ") and not log.startswith("user 0 ") and "ES_PASS" not in log
    settings = yaml.safe_load((project.state / "server/config/elasticsearch.yml").read_text())
    assert settings["ingest.geoip.downloader.enabled"] is settings["xpack.security.enabled"] is False
    server, (scratch,) = server_of(project.state), [link.resolve() for link in project.state.glob("*.scratch")]
    assert "Stopped" in project.run("stop")
    assert not alive(server) and not scratch.exists()
    assert "No server" in project.run("stop")


@pytest.mark.parametrize(
    ("files", "variables", "message"),
    [
        ({f"/{ARCHIVE}": b"cut short"}, {}, "Nothing was installed"),
        ({f"/{ARCHIVE}.sha512": b"<html>"}, {}, "is not a SHA-512 digest"),
        ({}, {"ES_SHA512": "0" * 128}, "Nothing was installed"),
        ({}, {"ES_HOME": "sh"}, "neither bin/elasticsearch nor bin/opensearch"),
        ({}, {"ES_PORT": "92 00"}, "ES_PORT must be a number"),
    ],
)
def test_a_wrong_archive_or_setting_installs_nothing(project, files, variables, message):
    project.files |= files
    assert message in project.run(status=1, **variables)
    assert not [path for path in project.folder.glob(".runtime/elasticsearch*") if path.is_dir()]


def test_a_failed_download_names_the_ways_out(project):
    project.files.clear()
    assert "Set ES_DOWNLOAD_URL to a mirror, or ES_HOME" in project.run(status=1)


@pytest.mark.parametrize(("fault", "message"), [("die", "no heap"), ("stranger", "did not answer within")])
def test_a_start_that_fails_says_why_and_leaves_no_server(project, fault, message):
    assert message in project.run(status=1, ES_JAVA_OPTS=fault, ES_START_TIMEOUT=1 if fault == "stranger" else 60)
    assert "is running" in project.run(), "the port is free again"


def test_an_interrupted_start_leaves_no_server(project):
    environment = {name: str(value) for name, value in project.variables.items()} | {"ES_JAVA_OPTS": "stranger"}
    with subprocess.Popen(["bash", "sh/start_elasticsearch.sh"], cwd=project.folder, env=environment) as script:
        while script.poll() is None and not any(record.read_text() for record in project.state.glob("*.pid")):
            time.sleep(0.05)
        server = server_of(project.state)
        script.terminate()
    assert not alive(server)


def test_a_stranger_on_the_port_is_reported_and_left_alone(project):
    port = project.mirror.server_port
    assert "did not start" in project.run(status=1, ES_PORT=port)
    assert "No server" in project.run("stop", ES_PORT=port)


def test_a_pid_that_went_to_another_process_is_not_stopped(project):
    project.run()
    (record,), server = project.state.glob("*.pid"), server_of(project.state)
    server.send_signal(signal.SIGKILL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        stale = f"{stranger.pid} 1 {record.read_text().split()[2]}\n"
        for arguments, outcome in ((["stop"], "No server"), ([], "server is running")):
            record.write_text(stale)
            assert outcome in project.run(*arguments)
        assert stranger.poll() is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_env_file_gives_the_port_and_the_data_folder(project, encoding):
    del project.variables["ES_PORT"]
    (project.folder / ".env").write_text(f'export es_port={project.port} # ours\r\nES_DATA_DIR="it\'s, #1"\n', encoding)
    assert f":{project.port} " in project.run()
    work = project.folder / f"it's, #1/search-{project.port}/server"
    assert yaml.safe_load((work / "config/elasticsearch.yml").read_text())["path.data"] == [f"{work}/data"]


def test_it_starts_from_a_folder_that_only_its_owner_may_enter(project):
    project.folder.chmod(0o700)
    if os.geteuid() == 0:
        assert "cannot enter ES_DATA_DIR" in project.run(status=1, ES_DATA_DIR="data")
    assert "is running" in project.run()
    assert project.folder.stat().st_mode & 0o777 == 0o700


def test_the_real_server_starts_once_and_keeps_to_loopback(search_server):
    assert "already running" in search_server.start()
    server = server_of(search_server.folder)
    assert server.uids().real != 0
    nodes = search_server.request("GET", "/_nodes/http,transport")["nodes"]
    bound = [
        address for node in nodes.values() for kind in ("http", "transport") for address in node[kind]["bound_address"]
    ]
    assert len(bound) == 2 and all(address.startswith("127.0.0.1:") for address in bound)
