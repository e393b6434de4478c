"""Run training jobs on the simulated card, each in a fork of a process that did the imports."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mmfit.core.job import LoadedConfig

from .runtime import card_environ

_SERVER = Path(__file__).with_name('server.py')
_LARGEST_OVER_RANKS = (
    *('start_mib', 'train_mib', 'val_mib', 'reserved_mib', 'host_mib'),
    *('out_of_memory', 'iterations'),
)


@dataclass(frozen=True)
class Job:
    config: str | os.PathLike
    options: dict = field(default_factory=dict)  # as --cfg-options; Python literals
    mib: int = 1 << 20  # all of it is the allocator's: the card has no context
    capability: tuple = (8, 6)
    ranks: int = 1  # with 2, gloo under DDP, each rank on a card of its own
    gpu_id: int = 0  # as --gpu-id of mmcv 1.x's training scripts
    feed: str = 'worst'  # mmfit's worst batches, or 'ordinary' ones from generated files
    image_size: tuple = (640, 480)  # as --image-size; ordinary files are at most this large
    objects: int = 20  # as --objects; most ordinary images have far fewer
    facts: dict = field(default_factory=dict)  # by phase: DataFacts' fields, for the worst feed
    iterations: int = 3  # in each epoch; the very first is a warm-up
    val_iterations: int = 2  # after each epoch; 0 for no validation
    epochs: int = 1
    seed: int = 0
    values: bool = True  # off, tensors hold rubbish and bfloat16 convolutions take a wrong path
    most_computed: int = 1 << 24  # elements; larger results are noise
    history: str | os.PathLike | None = None  # where rank 0 saves its allocations, for a replay
    find_smallest: bool = False
    folder: str | os.PathLike | None = None  # keeps the dataset, work_dir and logs
    around: str = ''  # 'file.py:name' of a context manager, given `notes`, that encloses the run
    timeout: float = 600


@dataclass(frozen=True)
class Outcome:
    """Sizes are in MiB, and each is the largest over the ranks."""

    out_of_memory: str  # where it ran out: 'start', 'train' or 'val'; '' if it did not
    start_mib: float  # peak allocated, up to the end of the first iteration
    train_mib: float  # over the later iterations
    val_mib: float
    reserved_mib: float
    smallest_mib: int | None  # with `find_smallest`: by bisection over replays of rank 0
    iterations: int  # training batches that were handed out
    too_large: dict  # ops that got noise only because of `most_computed`, and how often
    failed: dict  # ops that got noise because the CPU refused them
    cpu_seconds: float
    host_mib: float
    notes: list  # each rank's, from `around`
    log: str


class JobFailed(Exception):
    """For any reason but the card's memory. The message ends with the job's log."""


class Trainer:
    """Keeps a warm process for each layout of `workers`, a `mmfit.stacks.Workers`.

    `python` trains in place of the workers' own, to try another torch.
    """

    def __init__(self, workers, python=None):
        self._python = python
        self._workers = workers
        self._servers = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self._servers.values():
            server.communicate()

    def run(self, job):
        if job.feed not in ('worst', 'ordinary') or job.ranks not in (1, 2):
            raise ValueError(f'Cannot run feed={job.feed!r} on {job.ranks} ranks')
        config = self._workers.load(job.config)
        layout = self._workers.for_config(config).layout
        request = {**asdict(job), 'config': config.path, 'options': repr(job.options)}
        request.update(task='train', package=config.package, generation=config.generation)
        smallest = None
        with tempfile.TemporaryDirectory() as scratch:
            request['folder'] = os.path.abspath(job.folder or scratch)
            history = job.history or (job.find_smallest and Path(scratch, 'history'))
            request['history'] = history and os.path.abspath(history)
            ranks, log = self._ask(layout, request)
            most = {name: max(rank[name] for rank in ranks) for name in _LARGEST_OVER_RANKS}
            if job.find_smallest and not most['out_of_memory']:
                question = {'history': request['history'], 'enough_mib': int(most['reserved_mib'])}
                smallest = self._replay(question)['smallest']
        return Outcome(
            **most,
            smallest_mib=smallest,
            too_large=ranks[0]['too_large'],
            failed=ranks[0]['failed'],
            cpu_seconds=sum(rank['cpu_seconds'] for rank in ranks),
            notes=[rank['notes'] for rank in ranks],
            log=log,
        )

    def replay(self, history, sizes):
        """Whether a job's saved allocations fit, for each card size in MiB."""
        return self._replay({'history': os.path.abspath(history), 'sizes': list(sizes)})['fits']

    def enough(self, history, sizes):
        """The smallest of `sizes` from which on all fit, or None. A larger card can fare worse."""
        question = {'history': os.path.abspath(history), 'sizes': list(sizes)}
        return self._replay({**question, 'from_the_top': True})['enough']

    def _replay(self, question):
        any_config = LoadedConfig({}, 'mmdet', 'mmengine')  # a replay needs only torch
        layout = next(iter(self._servers), None) or self._workers.for_config(any_config).layout
        request = {**question, 'task': 'replay', 'ranks': 1, 'timeout': Job.timeout}
        (answer,), _ = self._ask(layout, request)
        return answer

    def _ask(self, layout, request):
        if layout not in self._servers or self._servers[layout].poll() is not None:
            usual, *bootstrap = layout.command()
            python = self._python or usual
            self._servers[layout] = subprocess.Popen(
                [python, *bootstrap, str(_SERVER)],
                env=card_environ(python, devices=2, base=_environ(layout)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        server = self._servers[layout]
        with tempfile.TemporaryDirectory() as exchange:
            request['exchange'] = exchange
            print(json.dumps(request, default=os.fspath), file=server.stdin, flush=True)
            problem = json.loads(server.stdout.readline() or '"The warm process died"')
            files = sorted(Path(exchange).glob('rank*'))
            log = ''.join(f.read_text(errors='replace') for f in files if f.suffix == '.log')
            answers = [json.loads(f.read_text()) for f in files if f.suffix == '.json']
        # When one rank runs out, the other fails or waits in its next collective.
        if problem and not any(answer.get('out_of_memory') for answer in answers):
            ending = log.partition('\nExtension modules:')[0][-6000:]  # a crash lists them all
            raise JobFailed(f'{problem}\n{ending}')
        return answers, log


def _environ(layout):
    # Threads do not survive a fork.
    threads = dict.fromkeys(('OMP_NUM_THREADS', 'OPENBLAS_NUM_THREADS', 'MKL_NUM_THREADS'), '1')
    return {**layout.environ(), **threads}
