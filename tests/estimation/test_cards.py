import os

import pytest

from mmfit.core.errors import MMFitError
from mmfit.estimation.cards import all_cards, find_card, listings, local_card


@pytest.mark.parametrize(
    'name, key',
    [
        ('t4', 't4'),
        ('Tesla T4', 't4'),
        ('3090', 'rtx3090'),
        ('rtx 3090 ti', 'rtx3090ti'),
        ('NVIDIA GeForce RTX 3090', 'rtx3090'),
        ('GeForce GTX 1080 Ti', 'gtx1080ti'),
        ('Tesla V100-SXM2-16GB', 'v100-16gb'),
        ('Tesla V100-PCIE-32GB', 'v100-32gb'),
        ('V100 32G', 'v100-32gb'),
        ('Tesla V100S-PCIE-32GB', 'v100s'),
        ('Tesla P100-PCIE-16GB', 'p100'),
        ('A100-SXM4-40GB', 'a100-40gb'),
        ('NVIDIA A100 80GB PCIe', 'a100-80gb'),
        ('NVIDIA H100 80GB HBM3', 'h100'),
        ('GRID A100X-10C', 'grid-a100x-10c'),
        ('a10', 'a10'),
        ('A10G', 'a10g'),
        ('NVIDIA RTX 6000 Ada Generation', 'rtx6000-ada'),
        ('NVIDIA GeForce RTX 2080 SUPER', 'rtx2080'),
        ('NVIDIA GeForce RTX 4090 Laptop GPU', 'rtx4090-laptop'),
    ],
)
def test_names_match_loosely(name, key):
    assert find_card(name).key == key


def test_every_card_is_found_by_its_key_and_by_its_name():
    assert len(all_cards()) >= 40
    for card in all_cards():
        assert find_card(card.key) == find_card(card.name) == card
        assert card.capability >= (3, 0)


@pytest.mark.parametrize(
    'name, candidates',
    [
        ('v100', 'v100-16gb, v100-32gb'),
        ('A100', 'a100-40gb, a100-80gb'),
        ('rtx 3091', 'rtx3090'),
        ('voodoo', 't4'),
        # Each holds the name of a larger card, which must not be taken for it.
        ('NVIDIA A100-SXM4-40GB MIG 1g.5gb', 'a100-40gb'),
        ('NVIDIA GeForce RTX 3090 Laptop GPU', 'rtx3090'),
        ('t4-8gb', 't4'),
    ],
)
def test_a_doubtful_name_is_refused_with_candidates(name, candidates):
    with pytest.raises(MMFitError) as refusal:
        find_card(name)
    assert candidates in refusal.value.remedy


def test_derived_memory_leaves_a_wider_gap_than_logged_cards_of_that_kind():
    assert find_card('rtx3090ti').memory_mib < find_card('rtx3090').memory_mib
    assert find_card('a2').memory_mib < find_card('t4').memory_mib
    for listing in listings():
        assert listing.gb * 1024 * 0.8 < listing.card.memory_mib < listing.gb * 1024


TWO_CARDS = (
    '0, GPU-aa, Tesla T4, 15360, 7.5, [N/A]\n1, GPU-bb, NVIDIA A100-SXM4-40GB, 40960, 8.0, Disabled'
)


@pytest.mark.parametrize(
    'rows, visible, expected',
    [
        (TWO_CARDS, None, ('Tesla T4', 14913)),
        (TWO_CARDS, 'GPU-bb', ('A100 40GB', 40441)),
        (TWO_CARDS, '1', ('Tesla T4', 14913)),  # CUDA's number 1 may be either card
        (TWO_CARDS, '', None),
        ('0, GPU-aa, NVIDIA GeForce RTX 3060, 8192, 8.6, [N/A]', None, ('RTX 3060 8GB', 7680)),
        ('0, GPU-aa, Future 9000, 100000, 15.0, [N/A]', None, ('Future 9000', 96000)),
        ('0, GPU-aa, NVIDIA A100-SXM4-40GB, 40960, 8.0, Enabled', None, None),
        ('No devices were found', None, None),
    ],
)
def test_the_local_card_is_the_smallest_that_a_job_could_get(
    rows, visible, expected, tmp_path, monkeypatch
):
    program = tmp_path / 'nvidia-smi'
    program.write_text(f"#!/bin/sh\necho '{rows}'\n")
    program.chmod(0o755)
    monkeypatch.setenv('PATH', f'{tmp_path}{os.pathsep}{os.environ["PATH"]}')
    monkeypatch.delenv('CUDA_DEVICE_ORDER', raising=False)
    monkeypatch.delenv('CUDA_VISIBLE_DEVICES', raising=False)
    if visible is not None:
        monkeypatch.setenv('CUDA_VISIBLE_DEVICES', visible)
    card = local_card()
    assert (card and (card.name, card.memory_mib)) == expected
