# Scores the checkpoint of train_samssr_x4.yml.
# Once `make weights` has bundled samssr_x4, that is used until experiments/*samssr_x4* exists.
name: samssr_x4
model_type: LFSRModel
scale: 4
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

path:
  pretrain_network_g: experiments/samssr_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
