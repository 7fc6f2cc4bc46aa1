# LFT as its authors train it: 64x64 patches, batch 4, 50 epochs, lr halved every 15.
# An epoch is taken as 40,000 patches, so 10,000 steps (see docs/training.md).
name: lft_x2
model_type: LFSRModel
scale: 2
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: training scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/train.lmdb
    ang_res: 5
    gt_size: 64
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: LFT
  upscale: 2
  num_feat: 64
  num_block: 4

path:
  pretrain_network_g: ~

train:
  total_iter: 500000
  optim_g:
    type: Adam
    lr: 2e-4
    betas: [0.9, 0.999]
  scheduler:
    type: MultiStepLR
    milestones: [150000, 300000, 450000]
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
