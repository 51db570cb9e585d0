"""The places where a lake can live. Each is read back with its vendor's client, not with ours.

A cloud lake always carries static keys and a loopback endpoint: without them, the object_store
crate would look for credentials on the network.
"""

import base64
import secrets
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from azure.storage.blob import BlobServiceClient
from minio import Minio

from support.http import status_of
from support.processes import LOOPBACK, Argument, Daemon, Service, accepts_connections, free_ports
from support.tools import MINIO, NODE_MODULES

# A lake below the bucket's root shows that every path honours the prefix.
PREFIX = "team/lake"
REGION = "us-east-1"


@dataclass(frozen=True)
class Lake:
    url: str
    # What testlake, or deltalake, needs to reach it.
    variables: Mapping[str, str]
    # Downloads every object of its folder or bucket, by path.
    objects: Callable[[], dict[str, bytes]]


def folder_lake(folder: Path) -> Lake:
    def objects() -> dict[str, bytes]:
        files = filter(Path.is_file, folder.rglob("*"))
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}

    return Lake(str(folder), {}, objects)


def unique_bucket_name() -> str:
    return f"evidence-{uuid.uuid4().hex[:12]}"


class S3:
    """An S3 endpoint on loopback, with keys made for it."""

    # Set by `running_minio`.
    service: Service

    def __init__(self, address: str) -> None:
        self.address = address
        self.access_key = "testlake"
        self.secret_key = secrets.token_hex(16)

    def client(self) -> Minio:
        return Minio(self.address, self.access_key, self.secret_key, secure=False, region=REGION)

    def create_lake(self) -> Lake:
        bucket = unique_bucket_name()
        self.client().make_bucket(bucket)
        return self.lake(bucket)

    def lake(self, bucket: str) -> Lake:
        def objects() -> dict[str, bytes]:
            client = self.client()
            names = [str(each.object_name) for each in client.list_objects(bucket, recursive=True)]
            return {name: client.get_object(bucket, name).read() for name in names}

        variables = {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_ENDPOINT": f"http://{self.address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": REGION,
        }
        return Lake(f"s3://{bucket}/{PREFIX}", variables, objects)


class Azure:
    """An Azure Blob Storage endpoint on loopback, with an account made for it."""

    def __init__(self, address: str) -> None:
        self.account = "testlake"
        self.key = base64.b64encode(secrets.token_bytes(32)).decode()
        self.endpoint = f"http://{address}/{self.account}"

    def client(self) -> BlobServiceClient:
        credential = {"account_name": self.account, "account_key": self.key}
        return BlobServiceClient(self.endpoint, credential)

    def create_lake(self) -> Lake:
        container = unique_bucket_name()
        self.client().create_container(container)
        return self.lake(container)

    def lake(self, container: str) -> Lake:
        def objects() -> dict[str, bytes]:
            client = self.client().get_container_client(container)
            return {name: client.download_blob(name).readall() for name in client.list_blob_names()}

        variables = {
            "AZURE_STORAGE_ACCOUNT_NAME": self.account,
            "AZURE_STORAGE_ACCOUNT_KEY": self.key,
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "AZURE_ALLOW_HTTP": "true",
        }
        return Lake(f"az://{container}/{PREFIX}", variables, objects)


@contextmanager
def running_minio(folder: Path) -> Iterator[S3]:
    api, console = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    store = S3(api)
    command: list[Argument] = [
        *(MINIO, "server", folder / "buckets", "--certs-dir", folder / "certs"),
        *("--address", api, "--console-address", console),
    ]
    variables = {
        "MINIO_ROOT_USER": store.access_key,
        "MINIO_ROOT_PASSWORD": store.secret_key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    store.service = Service(
        lambda: Daemon(command, folder / "minio.log", variables),
        lambda _: status_of(f"http://{api}/minio/health/cluster") == 200,
    )
    with store.service:
        yield store


@contextmanager
def running_azurite(folder: Path) -> Iterator[Azure]:
    (port,) = free_ports(1)
    store = Azure(f"{LOOPBACK}:{port}")
    command: list[Argument] = [
        NODE_MODULES / ".bin/azurite-blob",
        *("--blobHost", LOOPBACK, "--blobPort", str(port)),
        *("--inMemoryPersistence", "--disableTelemetry"),
    ]
    variables = {"AZURITE_ACCOUNTS": f"{store.account}:{store.key}"}
    with Daemon(command, folder / "azurite.log", variables) as daemon:
        daemon.wait_until(lambda: accepts_connections(port), "Azurite")
        yield store
