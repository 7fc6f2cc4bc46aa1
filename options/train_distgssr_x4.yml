# DistgSSR as its authors train it: 128x128 patches, batch 8, 50 epochs, lr halved every 15.
# An epoch is taken as 8,000 patches, so 1,000 steps (see docs/training.md).
name: distgssr_x4
model_type: LFSRModel
scale: 4
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: training scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/train.lmdb
    ang_res: 5
    gt_size: 128
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 8
    num_worker_per_gpu: 2
  val:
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
  pretrain_network_g: ~

train:
  total_iter: 50000
  optim_g:
    type: Adam
    lr: 2e-4
    betas: [0.9, 0.999]
  scheduler:
    type: MultiStepLR
    milestones: [15000, 30000, 45000]
    gamma: 0.5
  pixel_opt:
    type: L1Loss

val:
  val_freq: 5000
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
