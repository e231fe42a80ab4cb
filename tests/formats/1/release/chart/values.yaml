host: db.example.com
