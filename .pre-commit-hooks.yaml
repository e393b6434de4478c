- id: mmfit-check
  name: changed configs fit their GPU
  description: Estimate each changed config and fail if it does not fit. Name the card in args.
  entry: mmfit check
  language: python
  files: (^|/)configs/.*\.py$
  exclude: (^|/)(_base_/|__init__\.py$)
  require_serial: true  # one process, so that its workers stay warm

- id: mmfit-check-fitted
  name: fitted configs still fit their GPU
  description: >-
    When any config or model code changes, check every config that mmfit wrote against the target
    in its header. args lists the folders to search.
  entry: mmfit check
  language: python
  args: [configs]
  files: \.(py|ya?ml|json)$
  pass_filenames: false
