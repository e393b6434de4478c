from mmfit.core.units import MIB
from mmfit.estimation.allocator import Allocator
from mmfit.estimation.replay import find_peak
from mmfit.estimation.schedule import Schedule
from mmfit.estimation.workspace import Convolution, cublas_workspace, cudnn_workspace


def schedule(sizes_mib, events):
    sizes = [int(size * MIB) for size in sizes_mib]
    return Schedule(events, 0, sizes, ['activations'] * len(sizes), {}, frozenset())


def test_requests_are_rounded_and_get_a_segment_of_their_class():
    for request, allocated, reserved in [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a remainder of 1 MiB is not split off
    ]:
        allocator = Allocator()
        allocator.allocate(request)
        assert (allocator.allocated, allocator.reserved) == (allocated, reserved)


def test_the_smallest_free_block_that_fits_is_reused():
    allocator = Allocator()
    large, snug = allocator.allocate(40 * MIB), allocator.allocate(30 * MIB)
    address = snug.address
    allocator.free(large)
    allocator.free(snug)
    assert allocator.allocate(25 * MIB).address == address
    assert allocator.reserved == 70 * MIB


def test_neighbours_merge_inside_a_segment_but_not_across_segments():
    allocator = Allocator()
    parts = [allocator.allocate(5 * MIB) for _ in range(8)]
    for index in (0, 2, 1, 3, 7, 6, 5, 4):
        allocator.free(parts[index])
    allocator.allocate(20 * MIB)
    assert allocator.reserved == 40 * MIB
    allocator.allocate(30 * MIB)
    assert allocator.reserved == 70 * MIB


def test_a_full_card_gives_back_only_wholly_free_segments():
    allocator = Allocator(capacity=100 * MIB)
    allocator.free(allocator.allocate(60 * MIB))
    pin = allocator.allocate(2 * MIB)
    assert allocator.allocate(80 * MIB) is None
    allocator.free(pin)
    assert allocator.allocate(80 * MIB) is not None


def test_the_peak_lists_what_is_alive_at_it():
    peak = find_peak(schedule([20, 40, 30], [1, 2, -1, 3, -2, -3]))
    assert peak.allocated == 70 * MIB
    assert peak.live == {1: 40 * MIB, 2: 30 * MIB}
    assert max(sum(point.values()) for point in peak.timeline) == peak.allocated


def test_winograd_holds_six_by_six_tiles_of_input_output_and_filter():
    call = Convolution('data', (2, 512, 64, 64), (2, 256, 64, 64), (256, 512, 3, 3), 1, 1, 1, 4, 0)
    tiles = 2 * 16 * 16
    assert cudnn_workspace(call, (7, 0)) == 36 * 4 * (tiles * (512 + 256) + 512 * 256)
    copies = 4 * (2 * 64 * 64 * (512 + 256) + 512 * 256 * 9)
    assert cudnn_workspace(call._replace(direction='forward'), (8, 6)) == copies
    assert cudnn_workspace(call._replace(dilation=2), (7, 0)) == 0


def test_cublas_takes_from_the_allocator_from_torch_2():
    assert cublas_workspace((8, 6), (1, 13)) == 0
    assert cublas_workspace((8, 6), (2, 0)) == 8.125 * MIB
    assert cublas_workspace((9, 0), (2, 0)) == 32 * MIB
