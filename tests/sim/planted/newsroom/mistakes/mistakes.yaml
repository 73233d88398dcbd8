- name: drafts_not_counted
  file: newsroom.yaml
  old: "    set: [{variable: drafts, op: add, value: 1}]\n"
  new: ""
  activity: critic
  what: Nothing counts the drafts, so only the guard ends the loop with a critic that is never satisfied.
  expect: warning

- name: score_not_required
  file: newsroom.yaml
  old: "required: [verdict, score, problems]"
  new: "required: [verdict, problems]"
  activity: critic
  what: The schema lets the critic leave out the score that the route reads.
  expect: error

- name: first_problem_of_none
  file: newsroom.yaml
  old: "output.data.problems | join('; ')"
  new: "output.data.problems[0]"
  activity: critic
  what: The advice takes the first problem from a list that can be empty.
  expect: error

- name: accepted_with_low_score
  file: newsroom.yaml
  old: "to: editor, otherwise: true}"
  new: "to: editor, when: output.data.verdict == \"revise\"}"
  activity: critic
  what: A third draft that is accepted with a score under 7 matches no route.
  expect: error
