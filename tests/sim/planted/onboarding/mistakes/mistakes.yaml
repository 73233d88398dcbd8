- name: both_groups_write_stage
  file: onboarding.yaml
  old: ", merge: LAST}"
  new: "}"
  activity: laptop
  what: Both groups assign the stage side by side, with no merge rule.
  expect: error

- name: split_all_forgotten
  file: onboarding.yaml
  old: "type: START, split: ALL}"
  new: "type: START}"
  activity: badge
  what: Without split ALL only the first route is taken, so a driver gets no parking permit.
  expect: error

- name: join_all_after_options
  file: onboarding.yaml
  old: "{id: badge, type: TASK,"
  new: "{id: badge, type: TASK, join: ALL,"
  activity: badge
  what: The badge waits for all of its inputs, although only some are ever taken.
  expect: error

- name: remote_has_no_desk
  file: onboarding.yaml
  old: "outputs.desk | default('home')"
  new: "outputs.desk"
  activity: welcome
  what: The welcome reads the desk, which a remote employee never gets.
  expect: error
