shop:
  target: test
  outputs:
    test:
      type: doris
      host: 127.0.0.1
      port: "{{ env_var('MYSQL_TCP_PORT') | as_number }}"
      username: u
      password: pw
      schema: shop
