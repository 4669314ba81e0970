"""`hilum serve`."""

import signal
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from hilum.cli.options import Device, Output, Precision, Settings, Structures, Weights, load_bundle_job
from hilum.core.errors import UsageError


def serve(
    output: Output,
    allow: Annotated[list[str], typer.Option(metavar="AE", help="A calling AE title that may send. Repeatable.")],
    send_to: Annotated[str | None, typer.Option(metavar="AE@HOST:PORT", help="Gets the SEG and SR.")] = None,
    ae_title: Annotated[str, typer.Option(help="This receiver's AE title.")] = "HILUM",
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 11112,
    wait: Annotated[float, typer.Option(min=0, help="Seconds without an image until a study is complete.")] = 30,
    spool: Annotated[Path | None, typer.Option(help="The folder for images. [default: OUTPUT/.spool]")] = None,
    spool_gb: Annotated[float, typer.Option(min=0, help="The most that the spool may hold.")] = 20,
    keep_hours: Annotated[float, typer.Option(min=0, help="How long images stay, in case of late slices.")] = 24,
    tls_cert: Annotated[Path | None, typer.Option(help="This node's PEM certificate, for TLS both ways.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    tls_ca: Annotated[Path | None, typer.Option(help="The authority that signed the peers' certificates.")] = None,
    dicom_structures: Structures = "scored",
    weights: Weights = None,
    device: Device = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Receive CT studies from a PACS, and send their SEG and SR back."""
    from hilum.formats.pacs.network import Peer, Tls, check_ae_title
    from hilum.workflows.serving import Service, ServiceSettings

    tls = Tls(tls_cert, tls_key, tls_ca) if tls_cert and tls_key and tls_ca else None
    if tls is None and (tls_cert or tls_key or tls_ca):
        raise UsageError("TLS needs all of --tls-cert, --tls-key and --tls-ca")
    service_settings = ServiceSettings(
        allowed=[check_ae_title(title) for title in allow],
        spool_dir=spool or output / ".spool",
        destination=Peer.parse(send_to) if send_to else None,
        ae_title=check_ae_title(ae_title),
        host=host,
        port=port,
        tls=tls,
        wait_seconds=wait,
        keep_hours=keep_hours,
        spool_gb=spool_gb,
    )
    job = load_bundle_job(
        "lung",
        "inference",
        settings,
        dataset=[],
        dataset_dir=service_settings.spool_dir,
        output_dir=output,
        dicom_structures=dicom_structures,
        weights=weights,
        device=device,
        precision=precision,
    )
    if job.mask_only:
        raise UsageError("mask_only leaves nothing to send")
    stop = Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    Service(job, service_settings).run(stop)
