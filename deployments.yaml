# Prefect deployments. `tokenloom serve` registers them; for your own server, see docs/run-builds.md.
# Runs start in an empty folder, so give a recipe as an absolute path or a built-in name.
# Put numbers in quotes, as in keep_last: "3", for the UI's forms to show them.
name: tokenloom
pull: []  # the flows come from the installed package

definitions:
  common: &common
    work_pool:
      name: tokenloom
    enforce_parameter_schema: false  # the flows check their parameters, and take 2000000 as well as "2M"
  skip_if_running: &skip_if_running
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly-build
    description: Builds a recipe, and publishes only if its inputs have changed.
    entrypoint: tokenloom.flows:build
    parameters:
      recipe: demo
    schedules:
      - {cron: "0 2 * * *", timezone: UTC, slug: nightly}
    concurrency_limit: *skip_if_running
    <<: *common

  - name: nightly-increment
    description: Publishes the documents that no earlier increment trained on. With none, it succeeds and says so.
    entrypoint: tokenloom.flows:build
    parameters:
      recipe: demo
      overrides: [name=demo-fresh, fresh_from=demo-fresh@*]
    schedules:
      - {cron: "0 3 * * *", timezone: UTC, slug: nightly}
    concurrency_limit: *skip_if_running
    <<: *common

  - name: built-in-recipe
    description: Builds one of the built-in recipes.
    entrypoint: tokenloom.flows:build_built_in
    concurrency_limit: 1
    <<: *common

  - name: recipe-form
    description: Builds a recipe that is filled in as a form.
    entrypoint: tokenloom.flows:build_from_form
    concurrency_limit: 2
    <<: *common

  - name: recipe-yaml
    description: Builds a recipe that is pasted as YAML.
    entrypoint: tokenloom.flows:build_from_yaml
    concurrency_limit: 2
    <<: *common

  - name: evaluate
    description: Scores Hugging Face models on a version's holdout, and compares several. The worker needs the transformers extra.
    entrypoint: tokenloom.flows:evaluate
    concurrency_limit: 1
    <<: *common

  - name: weekly-verify
    description: Reads every byte of every version.
    entrypoint: tokenloom.flows:verify
    schedules:
      - {cron: "0 4 * * 0", timezone: UTC, slug: weekly}
    concurrency_limit: *skip_if_running
    <<: *common

  - name: weekly-gc
    description: Frees the space that no kept version or running build needs. It removes no version unless keep_last is set.
    entrypoint: tokenloom.flows:gc
    parameters:
      delete: true
    schedules:
      - {cron: "0 6 * * 0", timezone: UTC, slug: weekly}
    concurrency_limit: *skip_if_running
    <<: *common
