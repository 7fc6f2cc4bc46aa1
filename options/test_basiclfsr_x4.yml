# A model from your own BasicLFSR checkout. Add --model_file BasicLFSR/model/SR/DistgSSR.py
# pretrain_network_g may also be its published checkpoint.
name: basiclfsr_x4
model_type: LFSRModel
scale: 4
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: BasicLFSRNet
  model: DistgSSR
  ang_res: 5
  upscale: 4

path:
  pretrain_network_g: experiments/basiclfsr_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
