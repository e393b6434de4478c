# The cards that --gpu knows, by the value to pass.
#
# gb          the size on the box
# logged_mib  the lowest total_memory that torch reported in public logs. Without it, cards.py
#             derives a cautious figure from gb.
# ecc         error correction, or a hypervisor, can take its share out of gb
# also        other names for the same card
# where       notebook services that offer it
#
# A key without a size is what the bare model name means. Where every key of a model has a size,
# the bare name is ambiguous.

# Data centre
k80: {name: Tesla K80, gb: 12, capability: '3.7', ecc: true}
m60: {name: Tesla M60, gb: 8, capability: '5.2', ecc: true}
p4: {name: Tesla P4, gb: 8, capability: '6.1', ecc: true}
p40: {name: Tesla P40, gb: 24, capability: '6.1', ecc: true}
p100: {name: Tesla P100 16GB, gb: 16, capability: '6.0', logged_mib: 16269, where: [Kaggle]}
p100-12gb: {name: Tesla P100 12GB, gb: 12, capability: '6.0'}
v100-16gb: {name: Tesla V100 16GB, gb: 16, capability: '7.0', logged_mib: 16130}
v100-32gb: {name: Tesla V100 32GB, gb: 32, capability: '7.0', logged_mib: 32494}
v100s: {name: Tesla V100S, gb: 32, capability: '7.0'}
t4: {name: Tesla T4, gb: 16, capability: '7.5', logged_mib: 14913, where: [Colab, Kaggle]}
a2: {name: A2, gb: 16, capability: '8.6', ecc: true}
a10: {name: A10, gb: 24, capability: '8.6', logged_mib: 22513}
a10g: {name: A10G, gb: 24, capability: '8.6', logged_mib: 22587}
a30: {name: A30, gb: 24, capability: '8.0'}
a40: {name: A40, gb: 48, capability: '8.6', ecc: true}
a100-40gb: {name: A100 40GB, gb: 40, capability: '8.0', logged_mib: 40441, where: [Colab]}
a100-80gb: {name: A100 80GB, gb: 80, capability: '8.0', logged_mib: 81038}
grid-a100x-10c: {name: GRID A100X-10C, gb: 10, capability: '8.0', ecc: true}
a800-40gb: {name: A800 40GB, gb: 40, capability: '8.0'}
a800-80gb: {name: A800 80GB, gb: 80, capability: '8.0'}
l4: {name: L4, gb: 24, capability: '8.9', logged_mib: 22563, where: [Colab]}
l20: {name: L20, gb: 48, capability: '8.9', ecc: true}
l40: {name: L40, gb: 48, capability: '8.9', ecc: true}
l40s: {name: L40S, gb: 48, capability: '8.9', ecc: true}
h20: {name: H20, gb: 96, capability: '9.0'}
h100: {name: H100 80GB, gb: 80, capability: '9.0', logged_mib: 81079}
h100-nvl: {name: H100 NVL, gb: 94, capability: '9.0'}
h800: {name: H800, gb: 80, capability: '9.0'}
h200: {name: H200, gb: 141, capability: '9.0', also: [H200 NVL]}
b200: {name: B200, gb: 180, capability: '10.0'}

# Workstation
titan-x: {name: TITAN X, gb: 12, capability: '6.1', also: [TITAN X (Pascal)]}
titan-xp: {name: TITAN Xp, gb: 12, capability: '6.1'}
titan-v: {name: TITAN V, gb: 12, capability: '7.0'}
titan-rtx: {name: TITAN RTX, gb: 24, capability: '7.5'}
quadro-rtx4000: {name: Quadro RTX 4000, gb: 8, capability: '7.5'}
quadro-rtx5000: {name: Quadro RTX 5000, gb: 16, capability: '7.5', ecc: true}
quadro-rtx6000: {name: Quadro RTX 6000, gb: 24, capability: '7.5', ecc: true}
quadro-rtx8000: {name: Quadro RTX 8000, gb: 48, capability: '7.5', ecc: true, also: [RTX 8000]}
a4000: {name: RTX A4000, gb: 16, capability: '8.6', ecc: true}
a4500: {name: RTX A4500, gb: 20, capability: '8.6', ecc: true}
a5000: {name: RTX A5000, gb: 24, capability: '8.6', ecc: true}
a6000: {name: RTX A6000, gb: 48, capability: '8.6', ecc: true}
rtx4000-ada: {name: RTX 4000 Ada, gb: 20, capability: '8.9', ecc: true}
rtx5000-ada: {name: RTX 5000 Ada, gb: 32, capability: '8.9', ecc: true}
rtx6000-ada: {name: RTX 6000 Ada, gb: 48, capability: '8.9', ecc: true}

# Desktop
gtx1050ti: {name: GTX 1050 Ti, gb: 4, capability: '6.1'}
gtx1060-3gb: {name: GTX 1060 3GB, gb: 3, capability: '6.1'}
gtx1060-6gb: {name: GTX 1060 6GB, gb: 6, capability: '6.1'}
gtx1070: {name: GTX 1070, gb: 8, capability: '6.1', also: [GTX 1070 Ti]}
gtx1080: {name: GTX 1080, gb: 8, capability: '6.1'}
gtx1080ti: {name: GTX 1080 Ti, gb: 11, capability: '6.1', logged_mib: 11178}
gtx1650: {name: GTX 1650, gb: 4, capability: '7.5', also: [GTX 1650 Super, GTX 1650 Ti]}
gtx1660: {name: GTX 1660, gb: 6, capability: '7.5', also: [GTX 1660 Super, GTX 1660 Ti]}
rtx2060: {name: RTX 2060 6GB, gb: 6, capability: '7.5'}
rtx2060-12gb: {name: RTX 2060 12GB, gb: 12, capability: '7.5'}
rtx2060-super: {name: RTX 2060 Super, gb: 8, capability: '7.5'}
rtx2070: {name: RTX 2070, gb: 8, capability: '7.5', also: [RTX 2070 Super]}
rtx2080: {name: RTX 2080, gb: 8, capability: '7.5', also: [RTX 2080 Super]}
rtx2080ti: {name: RTX 2080 Ti, gb: 11, capability: '7.5', logged_mib: 10825}
rtx3060: {name: RTX 3060 12GB, gb: 12, capability: '8.6', logged_mib: 12036}
rtx3060-8gb: {name: RTX 3060 8GB, gb: 8, capability: '8.6'}
rtx3060ti: {name: RTX 3060 Ti, gb: 8, capability: '8.6'}
rtx3070: {name: RTX 3070, gb: 8, capability: '8.6', also: [RTX 3070 Ti]}
rtx3080: {name: RTX 3080 10GB, gb: 10, capability: '8.6'}
rtx3080-12gb: {name: RTX 3080 12GB, gb: 12, capability: '8.6'}
rtx3080ti: {name: RTX 3080 Ti, gb: 12, capability: '8.6'}
rtx3090: {name: RTX 3090, gb: 24, capability: '8.6', logged_mib: 24139}
rtx3090ti: {name: RTX 3090 Ti, gb: 24, capability: '8.6'}
rtx4060: {name: RTX 4060, gb: 8, capability: '8.9'}
rtx4060ti: {name: RTX 4060 Ti 8GB, gb: 8, capability: '8.9'}
rtx4060ti-16gb: {name: RTX 4060 Ti 16GB, gb: 16, capability: '8.9'}
rtx4070: {name: RTX 4070, gb: 12, capability: '8.9', also: [RTX 4070 Super, RTX 4070 Ti]}
rtx4070ti-super: {name: RTX 4070 Ti Super, gb: 16, capability: '8.9'}
rtx4080: {name: RTX 4080, gb: 16, capability: '8.9', also: [RTX 4080 Super]}
rtx4090: {name: RTX 4090, gb: 24, capability: '8.9', logged_mib: 24111, also: [RTX 4090 D]}
rtx5070: {name: RTX 5070, gb: 12, capability: '12.0'}
rtx5070ti: {name: RTX 5070 Ti, gb: 16, capability: '12.0'}
rtx5080: {name: RTX 5080, gb: 16, capability: '12.0'}
rtx5090: {name: RTX 5090, gb: 32, capability: '12.0', logged_mib: 32102, also: [RTX 5090 D]}

# Laptop: less memory than the desktop card of the same number
rtx3050-laptop: {name: RTX 3050 Laptop, gb: 4, capability: '8.6', also: [RTX 3050 Ti Laptop]}
rtx3060-laptop: {name: RTX 3060 Laptop, gb: 6, capability: '8.6'}
rtx3070-laptop: {name: RTX 3070 Laptop, gb: 8, capability: '8.6', also: [RTX 3070 Ti Laptop]}
rtx3080ti-laptop: {name: RTX 3080 Ti Laptop, gb: 16, capability: '8.6'}
rtx4050-laptop: {name: RTX 4050 Laptop, gb: 6, capability: '8.9'}
rtx4060-laptop: {name: RTX 4060 Laptop, gb: 8, capability: '8.9'}
rtx4070-laptop: {name: RTX 4070 Laptop, gb: 8, capability: '8.9'}
rtx4080-laptop: {name: RTX 4080 Laptop, gb: 12, capability: '8.9'}
rtx4090-laptop: {name: RTX 4090 Laptop, gb: 16, capability: '8.9'}
