# Prefect deployments. `tokenloom serve` registers them; for your own server, see docs/run-builds.md.
# Runs start in an empty folder, so give a recipe as an absolute path or a built-in name.
name: tokenloom
pull: []  # the flows come from the installed package

definitions:
  pool: &pool
    name: tokenloom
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
    enforce_parameter_schema: false  # recipes have short forms, such as 110M, and the flow checks them
    work_pool: *pool

  - name: nightly-increment
    description: Publishes the documents that no earlier increment trained on. With none, it succeeds and says so.
    entrypoint: tokenloom.flows:build
    parameters:
      recipe: demo
      overrides: [name=demo-fresh, fresh_from=demo-fresh@*]
    schedules:
      - {cron: "0 3 * * *", timezone: UTC, slug: nightly}
    concurrency_limit: *skip_if_running
    enforce_parameter_schema: false
    work_pool: *pool

  - name: built-in-recipe
    description: Builds one of the built-in recipes.
    entrypoint: tokenloom.flows:build_built_in
    concurrency_limit: 1
    work_pool: *pool

  - name: recipe-form
    description: Builds a recipe that is filled in as a form.
    entrypoint: tokenloom.flows:build_from_form
    concurrency_limit: 2
    enforce_parameter_schema: false
    work_pool: *pool

  - name: recipe-yaml
    description: Builds a recipe that is pasted as YAML.
    entrypoint: tokenloom.flows:build_from_yaml
    concurrency_limit: 2
    work_pool: *pool

  - name: evaluate
    description: Scores Hugging Face models on a version's holdout. The worker needs the transformers extra.
    entrypoint: tokenloom.flows:evaluate
    concurrency_limit: 1
    work_pool: *pool

  - name: weekly-verify
    description: Reads every byte of every version.
    entrypoint: tokenloom.flows:verify
    schedules:
      - {cron: "0 4 * * 0", timezone: UTC, slug: weekly}
    concurrency_limit: *skip_if_running
    work_pool: *pool

  - name: weekly-gc
    description: Frees the space that no kept version or running build needs. It removes no version unless keep_last is set.
    entrypoint: tokenloom.flows:gc
    parameters:
      delete: true
    schedules:
      - {cron: "0 6 * * 0", timezone: UTC, slug: weekly}
    concurrency_limit: *skip_if_running
    work_pool: *pool
