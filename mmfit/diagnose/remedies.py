"""What to do about a lack of memory at each place, leaving out what the job has tried.

A remedy that names a lever as `--with NAME` also offers that lever to `-o`.
"""

from __future__ import annotations

from typing import Callable, Iterator

from mmfit.diagnose.place import Place
from mmfit.diagnose.tried import Tried

Remedies = Callable[[Tried], Iterator[str]]

MORE_RAM = "Or ask for more RAM: slurm's --mem or --mem-per-cpu, docker's --memory."
OTHER_PROCESSES = (
    '`nvidia-smi` lists who is on the card. Pick a free one with CUDA_VISIBLE_DEVICES, or end '
    'what is left of an earlier run of yours.',
    "If they are this job's other ranks, load checkpoints with map_location='cpu' and give each "
    'rank its own device.',
)
OUT_OF_STEP = (
    'Every rank must make the same collective calls in the same order. Look for one that only '
    'rank 0 makes, a rank that skips a batch, or loaders of unequal length.',
    'If one rank is only slow, as rank 0 is while it computes metrics, raise the timeout of the '
    'process group (in mmengine, env_cfg.dist_cfg.timeout, in seconds).',
    'TORCH_DISTRIBUTED_DEBUG=DETAIL names the first call in which the ranks differ.',
)


def on_gpu(place: Place, tried: Tried) -> tuple[str, ...]:
    general = _validation if place.stage == 'val' else _training
    return at_gpu_site(place, tried) or tuple(general(tried))


def at_gpu_site(place: Place, tried: Tried) -> tuple[str, ...]:
    return tuple(_GPU_SITES[place.site](tried)) if place.site in _GPU_SITES else ()


def on_host(place: Place, tried: Tried) -> tuple[str, ...]:
    if place.site == 'worker' and place.stage == 'val':
        # The kernel may kill a worker for what the main process holds.
        return (*_loaders(tried), *_kept_results(tried, 'may have filled'), MORE_RAM)
    general = _kept_results if place.stage == 'val' else _loaders
    return (*_HOST_SITES.get(place.site, general)(tried), MORE_RAM)


def _with(tried: Tried, flags: str) -> str:
    return f' (`mmfit fit {flags}`)' if tried.openmmlab else ''


def _training(tried: Tried) -> Iterator[str]:
    ways = {
        'lower the batch per GPU and accumulate gradients to keep the total': tried.batch == 1,
        'use mixed precision': tried.amp,
        'use activation checkpointing': tried.checkpointing,
    }
    left = [way for way, spent in ways.items() if not spent]
    text = ', or '.join(left or ['train on smaller images, freeze layers or take a larger card'])
    yield (
        f'{text[0].upper()}{text[1:]}. More GPUs do not help: each holds a whole model and its '
        'batch.'
    )


def _validation(tried: Tried) -> Iterator[str]:
    first = 'Check' if tried.val_batch == 1 else 'Lower the validation batch, and check'
    yield (
        f'The training batch does not matter here. {first} that validation runs under '
        'torch.no_grad().'
    )
    if tried.openmmlab:
        yield from _enlarged_results(tried)
        if tried.may_slide:
            yield 'A segmentor can validate through a sliding window (`mmfit fit --with slide`).'


def _enlarged_results(tried: Tried) -> Iterator[str]:
    yield (
        'Logits and masks are enlarged to the size of the original file, which a smaller Resize '
        'does not bound. Tile or shrink the largest files, or cap the size of the results'
        f'{_with(tried, "--with val-cap --image-size WxH")}.'
    )


def _crowd(tried: Tried) -> Iterator[str]:
    yield (
        'Matching and mask losses grow with the objects in one image, so a crowded image did this. '
        'Tile such images or cap their objects; Mosaic and MixUp multiply the count.'
    )
    if tried.openmmlab:
        yield 'Pass --objects with the most that one image has, to size the job for it.'


def _overlaps(tried: Tried) -> Iterator[str]:
    setting = 'Lower gpu_assign_thr' if tried.assigns_on_cpu else 'Set gpu_assign_thr=100'
    yield (
        f'{setting} in each MaxIoUAssigner, so that a crowded image is matched on the CPU with '
        f'the same results{_with(tried, "--with assign-on-cpu")}.'
    )
    yield from _crowd(tried)


def _optimizer(tried: Tried) -> Iterator[str]:
    yield (
        "The optimizer's state and temporaries are copies of the weights, so a smaller batch "
        'hardly helps.'
    )
    if not tried.lean_optimizer and (tried.torch or (2, 0)) >= (2, 0):
        yield (
            'Give the optimizer foreach=False, which spares a temporary copy'
            f'{_with(tried, "--with lean-optimizer")}.'
        )
    if tried.gpus != 1 and not tried.sharded:
        yield f'On several GPUs, shard the state with ZeRO{_with(tried, "--with zero")}.'
    if tried.gpus != 1 and not tried.bucket_view:
        yield (
            "DDP's gradient_as_bucket_view=True spares a copy of the gradients"
            f'{_with(tried, "--with bucket-view")}.'
        )
    yield 'Or train fewer parameters, or take an optimizer with less state.'


def _resume(tried: Tried) -> Iterator[str]:
    yield (
        'A resume loads the whole checkpoint onto the GPU, beside the model. Load it with '
        "map_location='cpu'"
        + (", as in runner.resume(path, map_location='cpu')." if tried.openmmlab else '.')
    )
    yield 'The batch plays no part in this.'


def _gathered_results(tried: Tried) -> Iterator[str]:
    yield (
        "The evaluator's results are on the GPU. Move each to the CPU as it is made, and gather "
        "them there (collect_device='cpu' in mmengine, gpu_collect=False in mmcv 1.x)."
    )


def _loaders(tried: Tried) -> Iterator[str]:
    if tried.workers == 0:
        yield 'No loader process is running, so look for a cache or a list that keeps growing.'
    else:
        yield (
            'Use fewer data loader workers: every rank starts its own, and each holds prefetched '
            'batches and a growing copy of the annotations.'
        )


def _kept_results(tried: Tried, filled: str = 'filled') -> Iterator[str]:
    yield f"The evaluator's results stay in RAM until the last image is scored, and {filled} it."
    if tried.may_keep_masks and tried.has_pre_eval:
        yield (
            'In mmseg 0, set evaluation.pre_eval=True, which scores each mask and drops it '
            '(`mmfit fit --with pre-eval`). Forks from before 0.17 have efficient_test=True.'
        )
    elif tried.may_keep_masks:
        yield 'This release has no pre_eval. Set evaluation.efficient_test=True, or upgrade.'
    yield (
        'Validate on a part of the set, or keep fewer results: in a detector, a lower max_per_img '
        'or a higher score_thr.'
    )


def _checkpoint_in_ram(tried: Tried) -> Iterator[str]:
    yield (
        'Every rank reads the whole checkpoint into RAM at once. Load it rank by rank, or with '
        "mmap=True (torch 2.1), and strip the optimizer's state unless this is a resume."
    )


def _saving(tried: Tried) -> Iterator[str]:
    yield (
        "Saving a checkpoint copies the weights and the optimizer's state into host RAM. Save on "
        "one rank only, or leave out the optimizer's state if no resume is needed."
    )


def _annotations(tried: Tried) -> Iterator[str]:
    yield (
        'Every rank parses the whole annotation file, at several times its size on disk. Split '
        'the file, drop the fields that are not used, or run fewer ranks on one machine.'
    )


_GPU_SITES: dict[str, Remedies] = {
    'overlaps': _overlaps,
    'crowd': _crowd,
    'results': _enlarged_results,
    'optimizer': _optimizer,
    'resume': _resume,
    'evaluator': _gathered_results,
}
_HOST_SITES: dict[str, Remedies] = {
    'loader': _loaders,
    'crowd': _crowd,
    'overlaps': _crowd,
    'results': _enlarged_results,
    'resume': _checkpoint_in_ram,
    'save': _saving,
    'annotations': _annotations,
}
