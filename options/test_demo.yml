# Scores the checkpoint of train_demo.yml.
name: demo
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
  pretrain_network_g: experiments/demo/models/net_g_latest.pth

val:
  save_img: false
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
