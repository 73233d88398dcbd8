id: database_first
name: Database first
description: Reads the tables of a SQLite file, has a person confirm them, and generates a page for each.
variables:
  database: {type: string, label: Database file, default: shop.sqlite}
activities:
  - {id: start, type: START}
  - id: discover
    name: Read the database
    type: SCENE_GROUP
    config:
      scene: dbfirst
      sceneEvents: [table_found]
      activities:
        - {id: begin, type: START}
        - id: connect
          name: Connect
          type: TASK
          config: {skill: connect_database, input: {path: "{{ database }}"}}
        - id: query_tables
          name: Read the tables
          type: TASK
          config: {skill: read_tables, input: {path: "{{ database }}"}}
        - id: confirm_tables
          name: Confirm the tables
          type: HUMAN
          config:
            prompt: |
              Generate a page for each of these tables?
              {% for table in outputs.query_tables %}
              - {{ table.name }}: {{ table.columns | length }} columns, {{ table.rows }} rows
              {%- endfor %}
        - {id: confirmed, type: END, config: {output: "{{ outputs.query_tables }}"}}
      routes:
        - {from: begin, to: connect}
        # No route covers a failed connection, so the guard asks. Once `database` is corrected, this one holds.
        - {from: connect, to: connect, when: database != output.path, backward: true, rework: true}
        - {from: connect, to: query_tables, when: output.connected}
        - {from: query_tables, to: confirm_tables}
        - {from: confirm_tables, to: confirmed}
  - id: build
    name: Build the pages
    type: SCENE_GROUP
    config:
      scene: crud
      sceneEvents: [page_saved]
      activities:
        - {id: prepare, type: START}
        - id: generate_pages
          name: Generate the pages
          type: TASK
          config: {skill: generate_pages, input: {tables: "{{ outputs.discover }}"}}
        - {id: built, type: END, config: {output: "{{ outputs.generate_pages }}"}}
      routes:
        - {from: prepare, to: generate_pages}
        - {from: generate_pages, to: built}
  - {id: end, type: END, config: {output: "{{ outputs.build }}"}}
routes:
  - {from: start, to: discover}
  - {from: discover, to: build}
  - {from: build, to: end}
properties:
  - {mayEscalate: connect, reason: no_route_matched}
