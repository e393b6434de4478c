# The cards that --gpu knows, by the value to pass.
#
# gb          the size on the box
# logged_mib  the lowest total_memory that torch reported in public logs. Without it, cards.py
#             derives a cautious figure from gb.
# peak        the maker's TFLOPS in float32, dense TFLOPS of its tensor cores in float16 with float32
#             sums (0 without them), and GB/s of its memory. Where several cards share a line, the
#             slowest one's. A laptop's depend on its power limit.
# ecc         error correction, or a hypervisor, can take its share out of gb
# also        other names for the same card
# where       notebook services that offer it
#
# A key without a size is what the bare model name means. Where every key of a model has a size,
# the bare name is ambiguous.

# Data centre
k80: {name: Tesla K80, gb: 12, capability: '3.7', peak: [4.1, 0, 240], ecc: true}
m60: {name: Tesla M60, gb: 8, capability: '5.2', peak: [4.8, 0, 160], ecc: true}
p4: {name: Tesla P4, gb: 8, capability: '6.1', peak: [5.5, 0, 192], ecc: true}
p40: {name: Tesla P40, gb: 24, capability: '6.1', peak: [11.8, 0, 346], ecc: true}
p100: {name: Tesla P100 16GB, gb: 16, capability: '6.0', peak: [9.3, 0, 732], logged_mib: 16269, where: [Kaggle]}
p100-12gb: {name: Tesla P100 12GB, gb: 12, capability: '6.0', peak: [9.3, 0, 549]}
v100-16gb: {name: Tesla V100 16GB, gb: 16, capability: '7.0', peak: [15, 120, 900], logged_mib: 16130}
v100-32gb: {name: Tesla V100 32GB, gb: 32, capability: '7.0', peak: [15, 120, 900], logged_mib: 32494}
v100s: {name: Tesla V100S, gb: 32, capability: '7.0', peak: [16.4, 130, 1134]}
t4: {name: Tesla T4, gb: 16, capability: '7.5', peak: [8.1, 65, 320], logged_mib: 14913, where: [Colab, Kaggle]}
a2: {name: A2, gb: 16, capability: '8.6', peak: [4.5, 18, 200], ecc: true}
a10: {name: A10, gb: 24, capability: '8.6', peak: [31.2, 125, 600], logged_mib: 22513}
a10g: {name: A10G, gb: 24, capability: '8.6', peak: [31.5, 70, 600], logged_mib: 22587}
a30: {name: A30, gb: 24, capability: '8.0', peak: [10.3, 165, 933]}
a40: {name: A40, gb: 48, capability: '8.6', peak: [37.4, 150, 696], ecc: true}
a100-40gb: {name: A100 40GB, gb: 40, capability: '8.0', peak: [19.5, 312, 1555], logged_mib: 40441, where: [Colab]}
a100-80gb: {name: A100 80GB, gb: 80, capability: '8.0', peak: [19.5, 312, 2039], logged_mib: 81038}
grid-a100x-10c: {name: GRID A100X-10C, gb: 10, capability: '8.0', peak: [19.5, 312, 2039], ecc: true}
a800-40gb: {name: A800 40GB, gb: 40, capability: '8.0', peak: [19.5, 312, 1555]}
a800-80gb: {name: A800 80GB, gb: 80, capability: '8.0', peak: [19.5, 312, 2039]}
l4: {name: L4, gb: 24, capability: '8.9', peak: [30.3, 121, 300], logged_mib: 22563, where: [Colab]}
l20: {name: L20, gb: 48, capability: '8.9', peak: [59.8, 120, 864], ecc: true}
l40: {name: L40, gb: 48, capability: '8.9', peak: [90.5, 181, 864], ecc: true}
l40s: {name: L40S, gb: 48, capability: '8.9', peak: [91.6, 362, 864], ecc: true}
h20: {name: H20, gb: 96, capability: '9.0', peak: [44, 148, 4000]}
h100: {name: H100 80GB, gb: 80, capability: '9.0', peak: [67, 989, 3350], logged_mib: 81079}
h100-nvl: {name: H100 NVL, gb: 94, capability: '9.0', peak: [60, 835, 3900]}
h800: {name: H800, gb: 80, capability: '9.0', peak: [67, 989, 3350]}
h200: {name: H200, gb: 141, capability: '9.0', peak: [67, 989, 4800], also: [H200 NVL]}
b200: {name: B200, gb: 180, capability: '10.0', peak: [75, 2250, 7700]}

# Workstation
titan-x: {name: TITAN X, gb: 12, capability: '6.1', peak: [11, 0, 480], also: [TITAN X (Pascal)]}
titan-xp: {name: TITAN Xp, gb: 12, capability: '6.1', peak: [12.1, 0, 548]}
titan-v: {name: TITAN V, gb: 12, capability: '7.0', peak: [14.9, 110, 653]}
titan-rtx: {name: TITAN RTX, gb: 24, capability: '7.5', peak: [16.3, 130, 672]}
quadro-rtx4000: {name: Quadro RTX 4000, gb: 8, capability: '7.5', peak: [7.1, 57, 416]}
quadro-rtx5000: {name: Quadro RTX 5000, gb: 16, capability: '7.5', peak: [11.2, 89, 448], ecc: true}
quadro-rtx6000: {name: Quadro RTX 6000, gb: 24, capability: '7.5', peak: [16.3, 130, 672], ecc: true}
quadro-rtx8000: {name: Quadro RTX 8000, gb: 48, capability: '7.5', peak: [16.3, 130, 672], ecc: true, also: [RTX 8000]}
a2000-6gb: {name: RTX A2000 6GB, gb: 6, capability: '8.6', peak: [8, 32, 288], ecc: true}
a2000-12gb: {name: RTX A2000 12GB, gb: 12, capability: '8.6', peak: [8, 32, 288], ecc: true}
a4000: {name: RTX A4000, gb: 16, capability: '8.6', peak: [19.2, 77, 448], ecc: true}
a4500: {name: RTX A4500, gb: 20, capability: '8.6', peak: [23.7, 95, 640], ecc: true}
a5000: {name: RTX A5000, gb: 24, capability: '8.6', peak: [27.8, 111, 768], ecc: true}
a6000: {name: RTX A6000, gb: 48, capability: '8.6', peak: [38.7, 155, 768], ecc: true}
rtx2000-ada: {name: RTX 2000 Ada, gb: 16, capability: '8.9', peak: [12, 48, 224], ecc: true}
rtx4000-ada: {name: RTX 4000 Ada, gb: 20, capability: '8.9', peak: [26.7, 107, 360], ecc: true}
rtx5000-ada: {name: RTX 5000 Ada, gb: 32, capability: '8.9', peak: [65.3, 261, 576], ecc: true}
rtx6000-ada: {name: RTX 6000 Ada, gb: 48, capability: '8.9', peak: [91.1, 364, 960], ecc: true}
rtx-pro-6000: {name: RTX PRO 6000 Blackwell, gb: 96, capability: '12.0', peak: [125, 500, 1792], ecc: true, also: [RTX PRO 6000 Blackwell]}

# Desktop
gtx1050ti: {name: GTX 1050 Ti, gb: 4, capability: '6.1', peak: [2.1, 0, 112]}
gtx1060-3gb: {name: GTX 1060 3GB, gb: 3, capability: '6.1', peak: [3.9, 0, 192]}
gtx1060-6gb: {name: GTX 1060 6GB, gb: 6, capability: '6.1', peak: [4.4, 0, 192]}
gtx1070: {name: GTX 1070, gb: 8, capability: '6.1', peak: [6.5, 0, 256], also: [GTX 1070 Ti]}
gtx1080: {name: GTX 1080, gb: 8, capability: '6.1', peak: [8.9, 0, 320]}
gtx1080ti: {name: GTX 1080 Ti, gb: 11, capability: '6.1', peak: [11.3, 0, 484], logged_mib: 11178}
gtx1650: {name: GTX 1650, gb: 4, capability: '7.5', peak: [3, 0, 128], also: [GTX 1650 Super, GTX 1650 Ti]}
gtx1660: {name: GTX 1660, gb: 6, capability: '7.5', peak: [5, 0, 192], also: [GTX 1660 Super, GTX 1660 Ti]}
rtx2060: {name: RTX 2060 6GB, gb: 6, capability: '7.5', peak: [6.5, 26, 336]}
rtx2060-12gb: {name: RTX 2060 12GB, gb: 12, capability: '7.5', peak: [7.2, 29, 336]}
rtx2060-super: {name: RTX 2060 Super, gb: 8, capability: '7.5', peak: [7.2, 29, 448]}
rtx2070: {name: RTX 2070, gb: 8, capability: '7.5', peak: [7.5, 30, 448], also: [RTX 2070 Super]}
rtx2080: {name: RTX 2080, gb: 8, capability: '7.5', peak: [10.1, 40, 448], also: [RTX 2080 Super]}
rtx2080ti: {name: RTX 2080 Ti, gb: 11, capability: '7.5', peak: [13.4, 54, 616], logged_mib: 10825}
rtx3050-6gb: {name: RTX 3050 6GB, gb: 6, capability: '8.6', peak: [6.8, 14, 168]}
rtx3050-8gb: {name: RTX 3050 8GB, gb: 8, capability: '8.6', peak: [9.1, 18, 224]}
rtx3060: {name: RTX 3060 12GB, gb: 12, capability: '8.6', peak: [12.7, 25, 360], logged_mib: 12036}
rtx3060-8gb: {name: RTX 3060 8GB, gb: 8, capability: '8.6', peak: [12.7, 25, 240]}
rtx3060ti: {name: RTX 3060 Ti, gb: 8, capability: '8.6', peak: [16.2, 32, 448]}
rtx3070: {name: RTX 3070, gb: 8, capability: '8.6', peak: [20.3, 41, 448], also: [RTX 3070 Ti]}
rtx3080: {name: RTX 3080 10GB, gb: 10, capability: '8.6', peak: [29.8, 60, 760]}
rtx3080-12gb: {name: RTX 3080 12GB, gb: 12, capability: '8.6', peak: [30.6, 61, 912]}
rtx3080ti: {name: RTX 3080 Ti, gb: 12, capability: '8.6', peak: [34.1, 68, 912]}
rtx3090: {name: RTX 3090, gb: 24, capability: '8.6', peak: [35.6, 71, 936], logged_mib: 24139}
rtx3090ti: {name: RTX 3090 Ti, gb: 24, capability: '8.6', peak: [40, 80, 1008]}
rtx4060: {name: RTX 4060, gb: 8, capability: '8.9', peak: [15.1, 30, 272]}
rtx4060ti: {name: RTX 4060 Ti 8GB, gb: 8, capability: '8.9', peak: [22.1, 44, 288]}
rtx4060ti-16gb: {name: RTX 4060 Ti 16GB, gb: 16, capability: '8.9', peak: [22.1, 44, 288]}
rtx4070: {name: RTX 4070, gb: 12, capability: '8.9', peak: [29.1, 58, 504], also: [RTX 4070 Super, RTX 4070 Ti]}
rtx4070ti-super: {name: RTX 4070 Ti Super, gb: 16, capability: '8.9', peak: [44.1, 88, 672]}
rtx4080: {name: RTX 4080, gb: 16, capability: '8.9', peak: [48.7, 97, 717], also: [RTX 4080 Super]}
rtx4090: {name: RTX 4090, gb: 24, capability: '8.9', peak: [82.6, 165, 1008], logged_mib: 24111, also: [RTX 4090 D]}
rtx5050: {name: RTX 5050, gb: 8, capability: '12.0', peak: [13.2, 26, 320]}
rtx5060: {name: RTX 5060, gb: 8, capability: '12.0', peak: [19.2, 38, 448]}
rtx5060ti-8gb: {name: RTX 5060 Ti 8GB, gb: 8, capability: '12.0', peak: [23.7, 47, 448]}
rtx5060ti-16gb: {name: RTX 5060 Ti 16GB, gb: 16, capability: '12.0', peak: [23.7, 47, 448]}
rtx5070: {name: RTX 5070, gb: 12, capability: '12.0', peak: [30.9, 62, 672]}
rtx5070ti: {name: RTX 5070 Ti, gb: 16, capability: '12.0', peak: [43.9, 88, 896]}
rtx5080: {name: RTX 5080, gb: 16, capability: '12.0', peak: [56.3, 113, 960]}
rtx5090: {name: RTX 5090, gb: 32, capability: '12.0', peak: [104.8, 210, 1792], logged_mib: 32102, also: [RTX 5090 D]}

# Laptop: less memory than the desktop card of the same number
t600-laptop: {name: T600 Laptop, gb: 4, capability: '7.5', peak: [2.5, 0, 192]}
quadro-t2000: {name: Quadro T2000, gb: 4, capability: '7.5', peak: [3.6, 0, 128]}
rtx3050-laptop: {name: RTX 3050 Laptop, gb: 4, capability: '8.6', peak: [5.5, 11, 192], also: [RTX 3050 Ti Laptop]}
rtx3060-laptop: {name: RTX 3060 Laptop, gb: 6, capability: '8.6', peak: [10.9, 22, 336]}
rtx3070-laptop: {name: RTX 3070 Laptop, gb: 8, capability: '8.6', peak: [16, 32, 448], also: [RTX 3070 Ti Laptop]}
rtx3080ti-laptop: {name: RTX 3080 Ti Laptop, gb: 16, capability: '8.6', peak: [18.7, 37, 512]}
rtx4050-laptop: {name: RTX 4050 Laptop, gb: 6, capability: '8.9', peak: [9, 18, 192]}
rtx4060-laptop: {name: RTX 4060 Laptop, gb: 8, capability: '8.9', peak: [11.6, 23, 256]}
rtx4070-laptop: {name: RTX 4070 Laptop, gb: 8, capability: '8.9', peak: [15.6, 31, 256]}
rtx4080-laptop: {name: RTX 4080 Laptop, gb: 12, capability: '8.9', peak: [24.7, 49, 432]}
rtx4090-laptop: {name: RTX 4090 Laptop, gb: 16, capability: '8.9', peak: [33, 66, 576]}
rtx5050-laptop: {name: RTX 5050 Laptop, gb: 8, capability: '12.0', peak: [12.9, 26, 384]}
rtx5060-laptop: {name: RTX 5060 Laptop, gb: 8, capability: '12.0', peak: [16.6, 33, 384]}
rtx5070-laptop: {name: RTX 5070 Laptop, gb: 8, capability: '12.0', peak: [19.8, 40, 384]}
rtx5070ti-laptop: {name: RTX 5070 Ti Laptop, gb: 12, capability: '12.0', peak: [24.8, 50, 672]}
rtx5080-laptop: {name: RTX 5080 Laptop, gb: 16, capability: '12.0', peak: [32, 64, 896]}
rtx5090-laptop: {name: RTX 5090 Laptop, gb: 24, capability: '12.0', peak: [41, 82, 896]}
