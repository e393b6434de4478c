"""Turn benchmark records into the tables and the plot of docs/accuracy.md."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from statistics import mean, median
from typing import Any, Dict, Iterator

Record = Dict[str, Any]
_LARGE_RUN_MIB = 4096
_WORST_SHOWN = 12
_NEAR_THE_LIMIT = 0.6  # of its card


def read(results: Path, suite: str) -> list[Record]:
    """The newest record of each case."""
    path = results / f'{suite}.jsonl'
    lines = path.read_text(encoding='utf-8').splitlines() if path.exists() else []
    records = (json.loads(line) for line in lines if line.endswith('}'))
    return list({record['name']: record for record in records}.values())


def report(results: Path) -> Iterator[str]:
    runs, zoo = read(results, 'runs'), read(results, 'zoo')
    yield '| Set | Estimated | Median error | Within 10% | Within 15% | 4 x parameters |'
    yield '|---|---|---|---|---|---|'
    for name, records in _sets(runs, zoo).items():
        yield from _accuracy_row(name, records)
    for package in sorted({record.get('package', '') for record in runs} - {''}):
        own = [r for r in _group(runs, 'fixed', 'varying') if r.get('package') == package]
        yield from _accuracy_row(f'Logged runs, {package}', own)
    yield from _safety(runs)
    yield from _verdicts(runs)
    yield from _misses([record for records in _sets(runs, zoo).values() for record in records])
    for record in _scored(_group(zoo, 'dino')):
        yield _comparison(record)
    yield from _coverage(_group(zoo, 'zoo', 'unlisted'))
    yield from family(results)
    yield from slide(results)
    yield from _fits(read(results, 'fits'))
    yield from _card(read(results, 'card'))
    yield from _speed(read(results, 'speed'))


def family(results: Path) -> Iterator[str]:
    records = read(results, 'family')
    for label in dict.fromkeys(record['group'] for record in records):
        yield from _coverage(_group(records, label), label)


def slide(results: Path) -> Iterator[str]:
    records = [record for record in read(results, 'slide') if record.get('slides', True)]
    if records:
        distinct = sum('same_as' not in record for record in records)
        yield f'\nSliding windows: {len(_scored(records))} of {len(records)} ({distinct} traced)'
        yield from (f'  {r["name"]}: {r["error"][:200]}' for r in records if 'error' in r)


def draw(results: Path, output: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 6), dpi=110, layout='tight')
    axes = figure.subplots()
    ends = [0.025, 100]
    axes.fill_between(ends, [0.9 * end for end in ends], [1.1 * end for end in ends], color='0.88')
    sets = _sets(read(results, 'runs'), read(results, 'zoo'))
    for (name, records), marker in zip(reversed(sets.items()), '+x^o'):
        points = [(r['measured_mib'] / 1024, r['allocated_mib'] / 1024) for r in _scored(records)]
        if points:
            axes.scatter(*zip(*points), s=20, marker=marker, label=name, alpha=0.75)
    axes.set(xscale='log', yscale='log', xlim=ends, ylim=ends, title='The band is ±10%')
    axes.set(xlabel='Measured on a GPU (GiB)', ylabel='Predicted (GiB)')
    axes.legend()
    figure.savefig(output)


def _sets(runs: list[Record], zoo: list[Record]) -> dict[str, list[Record]]:
    listed = _group(zoo, 'zoo')
    return {
        'Logged runs, fixed': _group(runs, 'fixed'),
        'Logged runs, varying': _group(runs, 'varying'),
        'mmdet zoos': [record for record in listed if record['name'].startswith('mmdet')],
        'mmseg zoos': [record for record in listed if record['name'].startswith('mmseg')],
    }


def _group(records: list[Record], *groups: str) -> list[Record]:
    return [record for record in records if record['group'] in groups]


def _scored(records: list[Record]) -> list[Record]:
    return [record for record in records if 'error' not in record]


def _error(record: Record, predicted: float | None = None) -> float:
    """A refusal is an unbounded miss, so that no row is dropped."""
    if 'error' in record:
        return float('inf')
    return abs((predicted or record['allocated_mib']) / record['measured_mib'] - 1)


def _accuracy_row(name: str, records: list[Record]) -> Iterator[str]:
    if _scored(records):
        errors = [_error(record) for record in records]
        within = ' | '.join(f'{mean(e <= band for e in errors):.0%}' for band in (0.10, 0.15))
        baseline = median(_error(r, 4 * r['parameters_mib'] or 1) for r in _scored(records))
        counted = f'{len(_scored(records))} of {len(records)}'
        yield f'| {name} | {counted} | {median(errors):.1%} | {within} | {baseline:.0%} |'


def _safety(runs: list[Record]) -> Iterator[str]:
    scored = _scored(_group(runs, 'fixed', 'varying'))
    short = [record['name'] for record in scored if record['required_mib'] < record['measured_mib']]
    yield f'\nrequired_mib covers {len(scored) - len(short)} of {len(scored)} runs; not {short}'
    large = [r for r in _group(scored, 'fixed') if r['measured_mib'] > _LARGE_RUN_MIB]
    if large:
        ratio = median(record['required_mib'] / record['measured_mib'] for record in large)
        yield f'required / logged, fixed runs over 4 GiB: median {ratio:.2f}'
    ceilings = _scored(_group(runs, 'ceiling'))
    under = sum(record['allocated_mib'] <= record['measured_mib'] for record in ceilings)
    yield f'at or under a logged ceiling: {under} of {len(ceilings)}'
    validated = [record for record in scored if record['measured_val_mib'] and record['val_mib']]
    if validated:
        errors = (abs(record['val_mib'] / record['measured_val_mib'] - 1) for record in validated)
        yield f'validation: median error {median(errors):.1%} over {len(validated)} runs'


def _verdicts(runs: list[Record]) -> Iterator[str]:
    ran = [record for record in _scored(runs) if record['outcome'] == 'ran']
    near = [r for r in ran if r['measured_mib'] > _NEAR_THE_LIMIT * r['card_mib']]
    yield f'\nRefused: {len(runs) - len(_scored(runs))} of {len(runs)} runs'
    for name, records in (('Runs that ran', ran), ('Near the limit', near)):
        yield f'{name}: {dict(Counter(record["verdict"] for record in records))}'
    for record in _scored(runs):
        if record['verdict'] != 'fits' or record['outcome'] != 'ran':
            said = ' '.join(record['depends_on'] or record['break_even'])
            yield f'  {record["name"]} ({record["outcome"]}): {record["verdict"]}. {said}'


def _misses(records: list[Record]) -> Iterator[str]:
    ranked = sorted(_scored(records), key=lambda r: r['allocated_mib'] / r['measured_mib'])
    yield '\nFurthest below and above:'
    yield from map(_comparison, ranked[:_WORST_SHOWN] + ranked[-_WORST_SHOWN:])
    yield ''


def _comparison(record: Record) -> str:
    measured, predicted = record['measured_mib'], record['allocated_mib']
    return (
        f'| {record["name"]} | {measured} | {predicted} | {predicted / measured - 1:+.0%} '
        f'| {record["required_mib"]} |'
    )


def _coverage(records: list[Record], title: str = 'Coverage') -> Iterator[str]:
    yield f'\n{title}: {len(_scored(records))} of {len(records)} folders estimated'
    yield from (f'  {r["name"]}: {r["error"][:200]}' for r in records if 'error' in r)
    named = [record for record in _scored(records) if record['unfollowed']]
    yield f'Not wholly followed: {len(named)}'
    yield from (f'  {record["name"]}: {record["unfollowed"][0][:200]}' for record in named)


def _fits(records: list[Record]) -> Iterator[str]:
    yield f'\nFits to half: {dict(Counter(record["outcome"] for record in records))}'
    for record in records:
        if record['outcome'] == 'crashed' or any(value is False for value in record.values()):
            yield f'  {record}'


def _card(records: list[Record]) -> Iterator[str]:
    for group in dict.fromkeys(record['group'] for record in records):
        trained = [record for record in _group(records, group) if 'runs' in record]
        yield f'\nSimulated card, {group}: {len(trained)} of {len(_group(records, group))} trained'
        if not trained:
            continue
        for label, ours, theirs in (
            ('allocated in training', 'allocated_mib', 'card_train_mib'),
            ('allocated in validation', 'val_mib', 'card_val_mib'),
            ('the card needed, without the margin', 'replayed_mib', 'card_enough_mib'),
            ('and with it', 'required_mib', 'card_enough_mib'),
        ):
            errors = sorted((r[ours] / r[theirs] - 1, r['name']) for r in trained if r.get(theirs))
            if errors:
                ends = ' to '.join(f'{e:+.1%} ({name})' for e, name in (errors[0], errors[-1]))
                yield f'  {label}: median {median(error for error, _ in errors):+.1%}, {ends}'
        # No card that is smaller than its own peak runs a job.
        peaks = ((r, max(r['card_train_mib'], r['card_val_mib'])) for r in trained)
        below = [r['name'] for r, peak in peaks if peak < r['least_mib']]
        yield f'  peak below the least memory: {below or "none"}'
        failed = [r['name'] for r in trained if not (r['runs'] and r.get('child_runs', True))]
        yield f'  out of memory: {failed or "none"}'
    yield from (f'  {r["name"]}: {r["error"][:200]}' for r in records if 'error' in r)


def _speed(records: list[Record]) -> Iterator[str]:
    typical, single = _group(records, 'typical'), _group(records, 'typical', 'heavy')
    if typical:
        for record in _group(records, 'compare'):
            ratio = record['compare_s'] / median(each['import_s'] for each in typical)
            yield f'compare: {record["compare_s"]} s, {ratio:.0f} times the import'
        for command in ('estimate', 'fit'):
            ratio = median(record[f'{command}_s'] / record['import_s'] for record in typical)
            seconds = median(record[f'{command}_s'] for record in typical)
            yield f'{command}: median {seconds:.1f} s, {ratio:.2f} times the import'
        yield f'repeated estimate: at most {max(record["repeat_s"] for record in single)} s'
        for key in ('rss_mib', 'tenfold_rss_mib'):
            yield f'{key}: at most {max(record[key] for record in single)}'
    yield from (f'  {record}' for record in records)
