# 24 kinds of simulated physics scene, one of each in turn. Needs your tokenizer.json, which adds begin and end ids.
# It is looked for in the current folder; name another with --set tokenizer=PATH.
name: physics-scenes
tokenizer: tokenizer.json
order: round_robin
holdout: {fraction: 0}  # validation comes from the val/ archives
sources:
  - &scenes
    name: avalanche
    path: hf://datasets/AlexWortega/physics-scenarios-packed
    data_files: train/avalanche.tar.gz
    format: webdataset
    transform: tokenloom.scenes:scene_to_text
  - {<<: *scenes, name: basketball, data_files: train/basketball.tar.gz}
  - {<<: *scenes, name: billiards, data_files: train/billiards.tar.gz}
  - {<<: *scenes, name: breakout, data_files: train/breakout.tar.gz}
  - {<<: *scenes, name: bridge, data_files: train/bridge.tar.gz}
  - {<<: *scenes, name: chain, data_files: train/chain.tar.gz}
  - {<<: *scenes, name: conveyor, data_files: train/conveyor.tar.gz}
  - {<<: *scenes, name: dominos, data_files: train/dominos.tar.gz}
  - {<<: *scenes, name: explosion, data_files: train/explosion.tar.gz}
  - {<<: *scenes, name: funnel, data_files: train/funnel.tar.gz}
  - {<<: *scenes, name: head_on, data_files: train/head_on.tar.gz}
  - {<<: *scenes, name: jenga, data_files: train/jenga.tar.gz}
  - {<<: *scenes, name: marble_run, data_files: train/marble_run.tar.gz}
  - {<<: *scenes, name: orbit, data_files: train/orbit.tar.gz}
  - {<<: *scenes, name: pendulum, data_files: train/pendulum.tar.gz}
  - {<<: *scenes, name: pinball, data_files: train/pinball.tar.gz}
  - {<<: *scenes, name: plinko, data_files: train/plinko.tar.gz}
  - {<<: *scenes, name: projectile, data_files: train/projectile.tar.gz}
  - {<<: *scenes, name: pyramid, data_files: train/pyramid.tar.gz}
  - {<<: *scenes, name: seesaw, data_files: train/seesaw.tar.gz}
  - {<<: *scenes, name: ski_jump, data_files: train/ski_jump.tar.gz}
  - {<<: *scenes, name: tower, data_files: train/tower.tar.gz}
  - {<<: *scenes, name: wind, data_files: train/wind.tar.gz}
  - {<<: *scenes, name: wrecking_ball, data_files: train/wrecking_ball.tar.gz}
  - {<<: *scenes, name: val-avalanche, data_files: val/avalanche.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-basketball, data_files: val/basketball.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-billiards, data_files: val/billiards.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-breakout, data_files: val/breakout.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-bridge, data_files: val/bridge.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-chain, data_files: val/chain.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-conveyor, data_files: val/conveyor.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-dominos, data_files: val/dominos.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-explosion, data_files: val/explosion.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-funnel, data_files: val/funnel.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-head_on, data_files: val/head_on.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-jenga, data_files: val/jenga.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-marble_run, data_files: val/marble_run.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-orbit, data_files: val/orbit.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-pendulum, data_files: val/pendulum.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-pinball, data_files: val/pinball.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-plinko, data_files: val/plinko.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-projectile, data_files: val/projectile.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-pyramid, data_files: val/pyramid.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-seesaw, data_files: val/seesaw.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-ski_jump, data_files: val/ski_jump.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-tower, data_files: val/tower.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-wind, data_files: val/wind.tar.gz, validation_only: true}
  - {<<: *scenes, name: val-wrecking_ball, data_files: val/wrecking_ball.tar.gz, validation_only: true}
