# The run that saved samssr.state, at its second step.
name: run
model_type: LFSRModel
scale: 2
num_gpu: 0
manual_seed: 3
datasets:
  train: {type: LFPairedImageDataset, dataroot_gt: scene.npy, ang_res: 3, gt_size: 16}
network_g: {type: SAMSSR, upscale: 2, num_feat: 8, num_group: 1, num_block: 1}
train:
  total_iter: 4
  ema_decay: 0.5
  optim_g: {type: Adam, lr: 0.01}
  pixel_opt: {type: MSELoss}
logger: {save_checkpoint_freq: 2, use_tb_logger: false}
