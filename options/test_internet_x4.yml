# pretrain_network_g may also be a published LF-InterNet checkpoint.
# Once `make weights` has bundled internet_x4, that is used until experiments/*internet_x4* exists.
name: internet_x4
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
  type: LFInterNet
  ang_res: 5
  upscale: 4
  num_feat: 64
  num_group: 4
  num_block: 4

path:
  pretrain_network_g: experiments/internet_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
