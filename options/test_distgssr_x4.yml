# pretrain_network_g may also be a published DistgSSR checkpoint (see docs/networks.md).
name: distgssr_x4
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
  type: DistgSSR
  ang_res: 5
  upscale: 4
  num_feat: 64
  num_group: 4
  num_block: 4

path:
  pretrain_network_g: experiments/distgssr_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
